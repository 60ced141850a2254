"""An acceptance test, and the folder that lets someone else check it and run it again.

A **plan** names the **task types** to judge, each a class of the trace. A **task** is one of the
trace's tasks, or a call that belongs to none. A **stage** replays the trace's peak at one **load**,
a multiple of its recorded rate. A **drill** is a stage at the peak's own rate during which one of
the plan's failures is made to happen. The **package** is the folder that holds all the results.
"""
