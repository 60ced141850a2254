# Needs this header on Open WebUI's connection: {"X-OpenWebUI-Task": "{{TASK}}"}
#   export OLLAMA_BASE_URL=http://127.0.0.1:8800
#   export OLLAMA_API_CONFIGS='{"0": {"headers": {"X-OpenWebUI-Task": "{{TASK}}"}}}'
# For an OpenAI-style server, use OPENAI_API_BASE_URL, ending in /v1, and OPENAI_API_CONFIGS.
# Saved settings beat these variables, so on an existing install edit the connection instead.
upstreams: [{url: "http://127.0.0.1:11434"}]

class_rules:
  # Nobody is waiting for these.
  - {class: batch, headers: {X-OpenWebUI-Task: title_generation}}
  - {class: batch, headers: {X-OpenWebUI-Task: tags_generation}}
  - {class: batch, headers: {X-OpenWebUI-Task: follow_up_generation}}
  - {class: batch, headers: {X-OpenWebUI-Task: emoji_generation}}
  - {class: batch, headers: {X-OpenWebUI-Task: memory_review}}
  # The next keystroke makes it useless, so leaving early is no failure.
  - {class: autocomplete, headers: {X-OpenWebUI-Task: autocomplete_generation}}
  # The rest stay interactive: chats, and calls that an answer waits for, such as query_generation.

classes:
  autocomplete: {goal: 0.9, priority: 15, targets: {completion: 10s}, excuse_abandonment_within: 10s}
