-- One exchange with a sidecar: it answers a batch of questions, each in one step.
-- Times are seconds on this store's clock. Every key expires.

local batch = cjson.decode(ARGV[1])
local me, window, idle = batch.replica, batch.retry_window, batch.task_idle
local call = redis.call
local time = call('TIME')

-- How long a request in flight can go without news, and the leeway on every other limit.
local IN_FLIGHT, LEEWAY = 3600, 30
local CANDIDATES, NOTICES = 256, 10000
local OBJECTIVES = {
  'wait', 'first_token', 'first_usable', 'tpot', 'silence', 'completion', 'deadline', 'on_time',
}
local TASK_FIELDS = {
  'first_part', 'class_name', 'submitted', 'active', 'deadline', 'last_ended', 'withdrawn',
  'result', 'failed', 'served_from', 'acknowledged', 'verdict', 'ended_by',
}

local function key(kind, name) return batch.prefix .. kind .. ':' .. name end
local function keep(name, seconds) call('EXPIRE', name, math.ceil(seconds)) end
local function point(name, target, seconds) call('SET', name, target, 'EX', math.ceil(seconds)) end

local function read(name, fields)
  local found = {}
  for i, value in ipairs(call('HMGET', name, unpack(fields))) do found[fields[i]] = value or nil end
  return found
end

local function notify(replica, notice)
  local inbox = key('inbox', replica)
  call('RPUSH', inbox, notice)
  call('LTRIM', inbox, -NOTICES, -1)
  keep(inbox, window + LEEWAY)
end

local function joinable(name, arrived)
  local found = name and read(key('lineage', name), {'position', 'ended', 'completed'})
  if not found or not found.position then return nil, false end
  if found.completed then return nil, true end
  return (not found.ended or arrived - found.ended < window) and found or nil, false
end

-- One that has ended is the likelier original; then the nearest count; then the oldest.
local function infer(q)
  local same, best, best_rank = key('same', q.fingerprint), nil, -1
  for _, name in ipairs(call('ZRANGE', same, 0, -1)) do
    local found = joinable(name, q.arrived)
    if not found then
      call('ZREM', same, name)
    elseif tonumber(found.position) < q.position then
      local rank = found.position + (found.ended and 1e12 or 0)
      if rank > best_rank then best, best_rank = name, rank end
    end
  end
  return best
end

-- The first to fail whose period for repeats, as its sidecar gave it, holds this arrival.
local function repeated(q)
  local failed = key('failed', q.fingerprint)
  local opened = call('ZRANGEBYSCORE', failed, '-inf', q.arrived, 'LIMIT', 0, CANDIDATES)
  for _, name in ipairs(opened) do
    local found = read(key('lineage', name), {'ended', 'completed', 'repeat_closes'})
    call('ZREM', failed, name)
    if found.ended and not found.completed and q.arrived < tonumber(found.repeat_closes or 0) then
      return name
    end
  end
end

local function find(q)
  if q.says_nothing then return repeated(q), 'repeated', false end
  local completed = false
  if q.named then
    local name, open = call('GET', key('request', q.named)) or q.named, nil
    open, completed = joinable(name, q.arrived)
    if open then return name, 'header' end
  end
  if q.idempotency then
    local name = call('GET', key('idempotency', q.idempotency))
    return joinable(name, q.arrived) and name, 'idempotency_key', completed
  end
  return q.position > 0 and infer(q), 'inferred', completed
end

local answer = {}

function answer.lookup(q)
  local name, link, completed = find(q)
  if not name then
    if q.as_root then answer.lineage(q.as_root) end
    return {completed = completed}
  end
  local lineage = key('lineage', name)
  local found = read(lineage, {'root', 'latest', 'attempts', 'owner', 'idempotency'})
  if found.owner ~= me then notify(found.owner, 'request:' .. found.latest) end
  call('HSET', lineage, 'owner', me, 'latest', q.latest, 'attempts', found.attempts + 1,
    'position', q.position)
  call('HDEL', lineage, 'ended')
  keep(lineage, IN_FLIGHT + window)
  point(key('request', q.request), name, IN_FLIGHT + window)
  found.key, found.link, found.verdicts = name, link, read(lineage, OBJECTIVES)
  return {lineage = found}
end

-- Only the owner can tell that a target has passed. A miss of on_time needs a miss that stands.
local function judge(q, found, owner, changes)
  local verdicts, granted, refused, stands = {}, {}, false, false
  for _, objective in ipairs(OBJECTIVES) do
    local verdict, claim = found[objective] or q.counted[objective], q.claims[objective]
    local missed = claim == 'missed'
    local unfounded = objective == 'on_time' and refused and not stands
    if claim and not verdict and not (missed and (unfounded or not owner)) then
      verdict, granted[objective], stands = claim, true, stands or missed
    elseif missed then
      refused = true
    end
    verdicts[objective] = verdict
    if not found[objective] then changes[objective] = verdict end
  end
  return {owner = owner, granted = granted, verdicts = verdicts}
end

local function index(q, seconds)
  local same = key('same', q.fingerprint)
  if call('ZADD', same, 'NX', batch.now, q.key) == 1 then
    call('ZREMRANGEBYRANK', same, 0, -CANDIDATES - 1)
  end
  keep(same, IN_FLIGHT + window)
  for _, request in ipairs(q.requests) do
    if request ~= q.key then point(key('request', request), q.key, seconds) end
  end
  if q.idempotency then point(key('idempotency', q.idempotency), q.key, seconds) end
  if q.repeatable then
    local failed = key('failed', q.fingerprint)
    call('ZADD', failed, q.repeatable[1], q.key)
    keep(failed, window + LEEWAY)
  end
end

function answer.lineage(q)
  local lineage = key('lineage', q.key)
  local found = read(lineage, {'owner', 'attempts', 'completed', 'told', unpack(OBJECTIVES)})
  local attempts = tonumber(found.attempts or 0)
  local owner = found.owner == me or (q.attempts > attempts and not q.taken_over)
  local completed = q.completed or found.completed
  local seconds = (q.ended and window or IN_FLIGHT) + window + LEEWAY
  -- The replica of an earlier attempt may still have it in flight, and must not count it again.
  if math.max(attempts, q.attempts) > 1 or not owner then
    seconds = IN_FLIGHT + window
  elseif completed then
    seconds = window
  end
  local changes, state = {}, q.attempts .. (q.ended and ' ended' or '')
  if q.completed then
    changes = {completed = 1, position = q.position}
    call('HDEL', lineage, 'root', 'latest', 'idempotency', 'told')
    call('ZREM', key('same', q.fingerprint), q.key)
    if q.idempotency and call('GET', key('idempotency', q.idempotency)) == q.key then
      call('DEL', key('idempotency', q.idempotency))
    end
  -- With fewer attempts, the answer that gives this replica a later one is on its way to it.
  elseif owner and q.attempts >= attempts and not completed and found.told ~= state then
    changes = {
      root = q.root, latest = q.latest, attempts = q.attempts, position = q.position, owner = me,
      told = state, ended = q.ended or nil, idempotency = q.idempotency or nil,
      repeat_closes = q.ended and (q.repeatable and q.repeatable[2] or 0) or nil,
    }
    if found.told and not q.ended then call('HDEL', lineage, 'ended') end
    index(q, seconds)
  end
  local result, flat = judge(q, found, owner, changes), {}
  for field, value in pairs(changes) do
    table.insert(flat, field)
    table.insert(flat, value)
  end
  if #flat > 0 then call('HSET', lineage, unpack(flat)) end
  keep(lineage, seconds)
  return result
end

local function later(task, field, at)
  local is_later = at and at > tonumber(call('HGET', task, field) or 0)
  if is_later then call('HSET', task, field, at) end
  return is_later
end

-- Whether a replica in this set, other than this one, is still running.
local function another(set)
  for _, replica in ipairs(call('SMEMBERS', set)) do
    if replica ~= me and call('EXISTS', key('alive', replica)) == 1 then return true end
  end
  return false
end

local function open_task(name, at)
  local id = call('GET', key('named', name))
  local found = id and read(key('task', id), {'active', 'ended_by'})
  if not found or not found.active or found.ended_by then return nil end
  return (at - found.active < idle or another(key('busy', id))) and id or nil
end

local function keep_task(name, id)
  local busy = call('EXISTS', key('busy', id)) == 1
  local seconds = 2 * idle + LEEWAY + (busy and IN_FLIGHT or 0)
  for _, kind in ipairs({'task', 'parts', 'busy'}) do keep(key(kind, id), seconds) end
  if call('GET', key('named', name)) == id then keep(key('named', name), seconds) end
end

function answer.poll(q)
  local id = open_task(q.key, q.active)
  if id then
    later(key('task', id), 'active', q.active)
    keep_task(q.key, id)
  end
  return {}
end

-- A part sends its totals whole, so that a question that is sent twice counts once.
local function add_totals(task, q)
  local before = cjson.decode(call('HGET', task, q.part) or '{}')
  local all, elsewhere = cjson.decode(call('HGET', task, 'totals') or '{}'), {}
  for name, value in pairs(q.totals) do
    elsewhere[name] = math.max(0, (all[name] or 0) - (before[name] or 0))
    all[name] = elsewhere[name] + value
  end
  call('HSET', task, q.part, cjson.encode(q.totals), 'totals', cjson.encode(all))
  return elsewhere
end

function answer.task(q)
  local id = q.id
  if call('EXISTS', key('task', id)) == 0 then
    id = open_task(q.key, q.active) or id
    point(key('named', q.key), id, LEEWAY)
  end
  local task, parts, busy = key('task', id), key('parts', id), key('busy', id)
  local first = read(task, {'submitted', 'first_part'})
  -- Two replicas' readings of one moment differ a little, so the first to tell keeps a near tie.
  if not first.submitted or q.submitted < first.submitted - 0.005 then
    call('HSET', task, 'submitted', q.submitted, 'first_part', q.part, 'class_name', q.class_name)
  end
  if q.deadline then call('HSETNX', task, 'deadline', q.deadline) end
  if q.acknowledged then call('HSET', task, 'acknowledged', 1) end
  if later(task, 'last_ended', q.last_ended) then call('HSET', task, 'withdrawn', q.withdrawn) end
  for _, field in ipairs({'active', 'result', 'failed', 'served_from'}) do
    later(task, field, q[field])
  end
  call(q.in_flight and 'SADD' or 'SREM', busy, me)
  call(q.ended_by and 'SREM' or 'SADD', parts, me)
  if another(busy) then later(task, 'active', batch.now) end

  -- A replica that only has to let go of its part leaves the rest to the others.
  local decides = not (q.leaves and another(parts))
  local counts, reports = false, false
  if q.verdict and (decides or q.verdict == 'missed') then
    counts = call('HSETNX', task, 'verdict', q.verdict) == 1 and q.claims
  end
  if q.ended_by and decides then reports = call('HSETNX', task, 'ended_by', q.ended_by) == 1 end
  if reports then
    for _, replica in ipairs(call('SMEMBERS', parts)) do notify(replica, 'task:' .. q.key) end
  end
  local whole = read(task, TASK_FIELDS)
  whole.id, whole.counts, whole.reports, whole.elsewhere = id, counts, reports, add_totals(task, q)
  keep_task(q.key, id)
  return whole
end

-- Now and then. The first fleet to use a store puts its mark there, so that another key shows.
local function mark()
  point(key('alive', me), 1, LEEWAY)
  local theirs = redis.pcall('GET', batch.mark)
  if type(theirs) == 'string' and theirs ~= batch.prefix and call('TTL', batch.mark) >= 0 then
    return 0
  end
  point(batch.mark, batch.prefix, LEEWAY)
  return 1
end

local inbox = key('inbox', me)
local read_inbox, notices = pcall(call, 'LRANGE', inbox, 0, -1)
if not read_inbox or #notices > 0 then call('DEL', inbox) end
local same_key, answers = batch.mark and mark() or -1, {}
for i, q in ipairs(batch.questions) do
  local ok, result = pcall(answer[q['do']], q)
  answers[i] = ok and cjson.encode(result) or ''
end
return {time[1], time[2], same_key, read_inbox and notices or {}, answers}
