# Prometheus alert rules for `weir daemon --metrics` and `weir controller --metrics`. They need no particular job names.
groups:
  - name: weir-daemon
    rules:
      - alert: WeirDaemonDown
        expr: up == 0 and on (job, instance) last_over_time(weir_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The Weir daemon at {{ $labels.instance }} does not answer.
          description: Calls on its stores and queued stacks fail. Start it again, and it recovers its stacks.

      - alert: WeirStackFailed
        expr: weir_stack_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The stack {{ $labels.stack }} at {{ $labels.instance }} has failed.
          description: It could not start, or its device has failed. `weir ls` gives the cause.

      - alert: WeirStoreFull
        expr: weir_stack_state{state="full"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store {{ $labels.stack }} at {{ $labels.instance }} is full.
          description: It refuses writes until enough is deleted.

      - alert: WeirStackStuck
        expr: weir_stack_state{state=~"starting|changing|stopping"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The stack {{ $labels.stack }} at {{ $labels.instance }} is still {{ $labels.state }}.
          description: A large store is recovering, or a device or a module does not answer. See the daemon's log.

      # A limit of 0 is a pause that somebody has asked for. A large call moves bytes long before it is counted.
      - alert: WeirChannelStalled
        expr: |
          rate(weir_wait_seconds_total[5m]) > 0.5
          and sum without (op) (rate(weir_moved_bytes_total[5m])) == 0
          and sum without (op) (rate(weir_calls_total[5m])) == 0
          unless ignoring (op) (weir_limit_bytes_per_second == 0 or weir_limit_calls_per_second == 0)
          unless ignoring (op, channel)
            (weir_limit_bytes_per_second{channel=""} == 0 or weir_limit_calls_per_second{channel=""} == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls wait in {{ $labels.channel }} of {{ $labels.stack }} at {{ $labels.instance }}, and none finishes.
          description: The channel is not paused. `weir top` shows its limit, and who is ahead of it.

  - name: weir-controller
    rules:
      - alert: WeirControllerDown
        expr: up == 0 and on (job, instance) last_over_time(weir_controller_leader[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The Weir controller at {{ $labels.instance }} does not answer.
          description: Unless a standby leads, no policy is enforced, and stacks are at their own settings.

      - alert: WeirNoLeader
        expr: max without (instance) (weir_controller_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Weir controller of the job {{ $labels.job }} leads.
          description: No policy is enforced. Check that the controllers can reach etcd.

      - alert: WeirControllerHasNoNodes
        expr: weir_controller_nodes == 0 and weir_controller_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No daemon is connected to the Weir controller at {{ $labels.instance }}.
          description: Check the daemons' logs for the controller's address and for their certificates.

      - alert: WeirPolicyNotEnforced
        expr: weir_controller_problems > 0 and weir_controller_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Weir controller at {{ $labels.instance }} has policies that no stack can enforce.
          description: A stack is not mounted, or lacks a module. `weir status` says which.

      # A missed latency has an alert of its own.
      - alert: WeirPolicyNotMet
        expr: |
          avg_over_time(weir_policy_met[5m]) < 0.5
          and ignoring (policy) weir_controller_leader == 1
          unless quantile_over_time(0.5, weir_policy_latency_seconds[5m]) > weir_policy_latency_target_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy {{ $labels.policy }} is not met most of the time.
          description: Run `weir status` at {{ $labels.instance }} for the reason.

      - alert: WeirLatencyAboveTarget
        expr: quantile_over_time(0.5, weir_policy_latency_seconds[5m]) > weir_policy_latency_target_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The p99 of the policy {{ $labels.policy }} is {{ $value | humanizeDuration }}, above its target.
          description: Slowing other policies is not enough. Lower their minimums, or look for programs outside Weir.

      - alert: WeirCapacityTooHigh
        expr: weir_share_delivered_bytes_per_second < ignoring (meter) (0.8 * (weir_share_capacity{meter="rate"} < +Inf))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The share {{ $labels.share }} delivers only {{ $value | humanize1024 }}B/s, well below its capacity.
          description: "The storage has become slower, or the policy file is wrong. Correct it, or write `capacity: auto`."
