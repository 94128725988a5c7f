# For `promtool test rules`, beside the installed alerts.yaml. Each case has series that must fire, and some that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a server that is down is known by the metrics that it had
    interval: 1m
    input_series:
      - {series: 'up{job="w", instance="daemon"}', values: 1 0x60}
      - {series: 'weir_build_info{job="w", instance="daemon", version="1"}', values: 1 stale}
      - {series: 'up{job="w", instance="controller"}', values: 1 0x60}
      - {series: 'weir_controller_leader{job="w", instance="controller"}', values: 0 stale}
      - {series: 'up{job="w", instance="restarted"}', values: 1 0 1x60}
      - {series: 'weir_build_info{job="w", instance="restarted", version="1"}', values: 1 stale 1x60}
      - {series: 'up{job="other", instance="daemon"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 2m, alertname: WeirDaemonDown, exp_alerts: []}
      - eval_time: 1h
        alertname: WeirDaemonDown
        exp_alerts:
          - exp_labels: {severity: critical, job: w, instance: daemon}
            exp_annotations:
              summary: The Weir daemon at daemon does not answer.
              description: Calls on its stores and queued stacks fail. Start it again, and it recovers its stacks.
    promql_expr_test:
      - expr: &firing count by (alertname, instance, stack, channel, policy, share) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirDaemonDown", instance="daemon"}', value: 1}
          - {labels: '{alertname="WeirControllerDown", instance="controller"}', value: 1}

  - name: stacks that stay in a bad state
    interval: 1m
    input_series:
      - {series: 'weir_stack_state{stack="broken", state="failed"}', values: 1x30}
      - {series: 'weir_stack_state{stack="crammed", state="full"}', values: 1x30}
      - {series: 'weir_stack_state{stack="hung", state="stopping"}', values: 1x30}
      - {series: 'weir_stack_state{stack="recovering", state="starting"}', values: _x15 1x15}
      - {series: 'weir_stack_state{stack="good", state="running"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirStackFailed", stack="broken"}', value: 1}
          - {labels: '{alertname="WeirStoreFull", stack="crammed"}', value: 1}
          - {labels: '{alertname="WeirStackStuck", stack="hung"}', value: 1}

  - name: a channel is stalled only if it waits, moves nothing and is not paused
    interval: 1m
    input_series:
      - {series: 'weir_wait_seconds_total{stack="a", channel="starved"}', values: 0+60x30}
      - {series: 'weir_moved_bytes_total{stack="a", channel="starved", op="read"}', values: 5x30}
      - {series: 'weir_calls_total{stack="a", channel="starved", op="read"}', values: 5x30}
      - {series: 'weir_limit_bytes_per_second{stack="a", channel="starved", op="all"}', values: 100x30}
      - {series: 'weir_wait_seconds_total{stack="a", channel="idle"}', values: 60x30}
      - {series: 'weir_moved_bytes_total{stack="a", channel="idle", op="read"}', values: 5x30}
      - {series: 'weir_calls_total{stack="a", channel="idle", op="read"}', values: 5x30}
      - {series: 'weir_wait_seconds_total{stack="a", channel="large"}', values: 0+60x30}
      - {series: 'weir_moved_bytes_total{stack="a", channel="large", op="read"}', values: 0+5x30}
      - {series: 'weir_calls_total{stack="a", channel="large", op="read"}', values: 5x30}
      - {series: 'weir_wait_seconds_total{stack="a", channel="scan"}', values: 0+60x30}
      - {series: 'weir_moved_bytes_total{stack="a", channel="scan", op="read"}', values: 5x30}
      - {series: 'weir_calls_total{stack="a", channel="scan", op="meta"}', values: 0+5x30}
      - {series: 'weir_wait_seconds_total{stack="a", channel="paused"}', values: 0+60x30}
      - {series: 'weir_moved_bytes_total{stack="a", channel="paused", op="read"}', values: 5x30}
      - {series: 'weir_calls_total{stack="a", channel="paused", op="read"}', values: 5x30}
      - {series: 'weir_limit_bytes_per_second{stack="a", channel="paused", op="read"}', values: 0x30}
      - {series: 'weir_wait_seconds_total{stack="paused", channel="default"}', values: 0+60x30}
      - {series: 'weir_moved_bytes_total{stack="paused", channel="default", op="read"}', values: 5x30}
      - {series: 'weir_calls_total{stack="paused", channel="default", op="read"}', values: 5x30}
      - {series: 'weir_limit_calls_per_second{stack="paused", op="data"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirChannelStalled", stack="a", channel="starved"}', value: 1}

  - name: only a leader has troubles, and a job needs one
    interval: 1m
    input_series:
      - {series: 'weir_controller_leader{job="led", instance="leader"}', values: 1x30}
      - {series: 'weir_controller_nodes{job="led", instance="leader"}', values: 0x30}
      - {series: 'weir_controller_problems{job="led", instance="leader"}', values: 2x30}
      - {series: 'weir_controller_leader{job="led", instance="standby"}', values: 0x30}
      - {series: 'weir_controller_nodes{job="led", instance="standby"}', values: 0x30}
      - {series: 'weir_controller_problems{job="led", instance="standby"}', values: 2x30}
      - {series: 'weir_policy_met{job="led", instance="standby", policy="db"}', values: 0x30}
      - {series: 'weir_controller_leader{job="well", instance="only"}', values: 1x30}
      - {series: 'weir_controller_nodes{job="well", instance="only"}', values: 3x30}
      - {series: 'weir_controller_problems{job="well", instance="only"}', values: 0x30}
      - {series: 'weir_controller_leader{job="cut off", instance="waiting"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirNoLeader"}', value: 1}
          - {labels: '{alertname="WeirControllerHasNoNodes", instance="leader"}', value: 1}
          - {labels: '{alertname="WeirPolicyNotEnforced", instance="leader"}', value: 1}

  - name: a policy that is missed most of the time has one alert
    interval: 1m
    input_series:
      - {series: weir_controller_leader, values: 1x30}
      - {series: 'weir_policy_met{policy="starved"}', values: 0x16 1 0x12}
      - {series: 'weir_policy_met{policy="slow"}', values: 0x30}
      - {series: 'weir_policy_latency_seconds{policy="slow"}', values: 0.05x16 0.005 0.05x12}
      - {series: 'weir_policy_latency_target_seconds{policy="slow"}', values: 0.01x30}
      - {series: 'weir_policy_met{policy="spiky"}', values: 1x12 0 1x2 0 1x12}
      - {series: 'weir_policy_latency_seconds{policy="spiky"}', values: 0.005x12 9 0.005x2 9 0.005x12}
      - {series: 'weir_policy_latency_target_seconds{policy="spiky"}', values: 0.01x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: WeirLatencyAboveTarget
        exp_alerts:
          - exp_labels: {severity: warning, policy: slow}
            exp_annotations:
              summary: The p99 of the policy slow is 50ms, above its target.
              description: Slowing other policies is not enough. Lower their minimums, or look for programs outside Weir.
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirPolicyNotMet", policy="starved"}', value: 1}
          - {labels: '{alertname="WeirLatencyAboveTarget", policy="slow"}', value: 1}

  - name: a capacity is too high only if it was typed, and is far above what is delivered
    interval: 1m
    input_series:
      - {series: 'weir_share_capacity{share="typed", meter="rate"}', values: 1073741824x30}
      - {series: 'weir_share_delivered_bytes_per_second{share="typed"}', values: 104857600x30}
      - {series: 'weir_share_capacity{share="near", meter="rate"}', values: 100x30}
      - {series: 'weir_share_capacity{share="near", meter="iops"}', values: 9000x30}
      - {series: 'weir_share_delivered_bytes_per_second{share="near"}', values: 90x30}
      - {series: 'weir_share_capacity{share="auto", meter="rate"}', values: Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'weir_share_delivered_bytes_per_second{share="auto"}', values: 90x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: WeirCapacityTooHigh
        exp_alerts:
          - exp_labels: {severity: warning, share: typed}
            exp_annotations:
              summary: The share typed delivers only 100MiB/s, well below its capacity.
              description: "The storage has become slower, or the policy file is wrong. Correct it, or write `capacity: auto`."
