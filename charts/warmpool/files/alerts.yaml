# A Prometheus rule file. `namespace` is the release's, as the Prometheus operator labels its targets.
groups:
  - name: warmpool
    rules:
      - alert: WarmpoolNoLeader
        expr: max by (namespace) (warmpool_leader) == 0 or absent(warmpool_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No warmpool controller leads, so no function can start. Run `warmpool doctor`.
      - alert: WarmpoolWebhookDown
        expr: absent(warmpool_webhook_certificate_expiry_timestamp_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No warmpool webhook answers, so no pool can refill. Run `warmpool doctor`.
      - alert: WarmpoolCertificateExpiring
        # Renewal is due with a third of the life left, so this suits a lifetime of a month or more.
        expr: min by (namespace) (warmpool_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate expires within a week and has not been renewed.
      - alert: WarmpoolWatchFailing
        expr: min by (namespace, resource) (warmpool_watch_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A controller cannot watch {{ $labels.resource }}, and acts on old data. Its log has the cause.
      - alert: WarmpoolReconcileFailing
        expr: max by (queue, object_namespace) (warmpool_reconciles_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The controller keeps failing to reconcile {{ $labels.queue }} in namespace
            {{ $labels.object_namespace }}. `warmpool status -A` has the error.
      - alert: WarmpoolPoolEmpty
        expr: >-
          max by (environment_namespace, environment_name) (warmpool_pool_ready_pods) == 0
          and max by (environment_namespace, environment_name) (warmpool_pool_wanted_pods) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The pool of {{ $labels.environment_namespace }}/{{ $labels.environment_name }} has no ready pod.
            The Environment's Events say why.
      - alert: WarmpoolCallsWaiting
        expr: max by (environment_namespace, environment_name) (warmpool_pool_waiting_calls) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Calls keep waiting for pods of {{ $labels.environment_namespace }}/{{ $labels.environment_name }}.
            Raise its poolsize or warmpool/max-size.
      - alert: WarmpoolColdStartsFailing
        expr: sum by (function_namespace, function_name) (rate(fission_function_cold_start_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Cold starts keep failing. Run
            `warmpool explain -n {{ $labels.function_namespace }} {{ $labels.function_name }}`.
      - alert: WarmpoolFunctionCrashing
        expr: >-
          sum by (function_namespace, function_name, cause) (increase(warmpool_function_crashes_total[15m])) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pods of a function keep ending ({{ $labels.cause }}). Run
            `warmpool explain -n {{ $labels.function_namespace }} {{ $labels.function_name }}`.
      - alert: WarmpoolFunctionWaiting
        expr: sum by (function_namespace, function_name) (rate(warmpool_function_waited_seconds_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Callers of {{ $labels.function_name }} wait for pods for over 6 s in each minute. Run
            `warmpool top -n {{ $labels.function_namespace }}`.
      - alert: WarmpoolRolledBack
        expr: >-
          max by (function_namespace, function_name) (warmpool_function_rolled_back) > 0
          or sum by (function_namespace, function_name) (increase(warmpool_function_rollbacks_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            New code of {{ $labels.function_namespace }}/{{ $labels.function_name }} has failed, and the last good
            code serves. Run `warmpool explain -n {{ $labels.function_namespace }} {{ $labels.function_name }}`.
      - alert: WarmpoolRolloutBlocked
        expr: >-
          max by (function_namespace, function_name) (warmpool_function_rollout_blocked) > 0
          unless max by (function_namespace, function_name) (warmpool_function_rolled_back) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A change has not reached the function's pods. Run
            `warmpool explain -n {{ $labels.function_namespace }} {{ $labels.function_name }}`.
      - alert: WarmpoolAdmissionsRefused
        expr: sum by (namespace) (rate(warmpool_admissions_total{result=~"denied|invalid"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook keeps refusing pool pods. The Events of their ReplicaSets name the field.
