# Holds back the engine's SIGTERM, which would end its streams, for as long as the sidecar drains.
# When only the engine is being restarted, the sidecar is not draining and the wait is 3 s.
# It needs only bash, since an engine's image may lack curl. This object is not part of the output.
apiVersion: llm-slo-sidecar/v1
kind: EnginePreStop
metadata:
  name: llm-slo-sidecar
  annotations: {config.kubernetes.io/local-config: "true"}
preStop:
  exec:
    command:
      - bash
      - -c
      - |
        draining() {
          exec 3<>/dev/tcp/localhost/8801 || return
          printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
          read -r -d '' -u 3 reply
          [[ $reply == *draining* ]]
        }
        sleep 3
        while (draining) 2>/dev/null; do sleep 1; done
