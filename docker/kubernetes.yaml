# pointserve on the CPU: autoscaled replicas for direct requests, and one replica for jobs.
# docs/scaling.md has the steps. It is one List, so that both can share a container's settings.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: pointserve
      labels: &direct
        app.kubernetes.io/name: pointserve
        app.kubernetes.io/component: direct
    spec:
      # No `replicas`: applying this again would overrule the autoscaler.
      selector:
        matchLabels: *direct
      strategy:
        rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
      template:
        metadata:
          labels: *direct
        spec:
          # Longer than the shutdown's delay and timeout together.
          terminationGracePeriodSeconds: &grace 140
          automountServiceAccountToken: false
          enableServiceLinks: false  # They would be POINTSERVE_* variables.
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          topologySpreadConstraints:
            - topologyKey: kubernetes.io/hostname
              maxSkew: 1
              whenUnsatisfiable: ScheduleAnyway
              labelSelector:
                matchLabels: *direct
          containers:
            - &container
              name: pointserve
              # Build it, push it to your registry, and name it here. `.invalid` never resolves.
              image: registry.invalid/pointserve:cpu
              ports:
                - {name: http, containerPort: 8000}
              env:
                - {name: POINTSERVE_API_KEYS_FILE, value: /keys/keys}
                # Requests go on arriving until every node has heard that the pod is leaving.
                - {name: POINTSERVE_SHUTDOWN_DELAY, value: "10"}
                - {name: POINTSERVE_SHUTDOWN_TIMEOUT, value: "120"}
              resources:
                # The server sizes its threads and its admission by the limits.
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              # A new pod compiles its kernels before it is ready.
              startupProbe:
                httpGet: {path: /readyz, port: http}
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 120
              livenessProbe:
                httpGet: {path: /healthz, port: http}
                periodSeconds: 10
                timeoutSeconds: 5
                failureThreshold: 6
              readinessProbe:
                httpGet: {path: /readyz, port: http}
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 2
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: keys, mountPath: /keys, readOnly: true}
                - {name: cache, mountPath: /cache}
                - {name: data, mountPath: /data}
          volumes:
            - &keys
              name: keys
              secret: {secretName: pointserve-keys}
            - &cache
              name: cache
              emptyDir: {}
            # Empty and read-only, so that these pods refuse jobs: they would lose them.
            - name: data
              downwardAPI: {}

  - apiVersion: v1
    kind: Service
    metadata:
      name: pointserve
      labels: *direct
    spec:
      selector: *direct
      ports: &ports
        - {name: http, port: 8000, targetPort: http}

  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata:
      name: pointserve
      labels: *direct
    spec:
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: pointserve}
      minReplicas: 2
      maxReplicas: 10
      metrics:
        - type: Resource
          resource:
            name: cpu
            target: {type: Utilization, averageUtilization: 70}
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600  # A pod is slow to get back, as it compiles again.

  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata:
      name: pointserve
      labels: *direct
    spec:
      maxUnavailable: 1
      selector:
        matchLabels: *direct

  - apiVersion: apps/v1
    kind: StatefulSet
    metadata:
      name: pointserve-jobs
      labels: &jobs
        app.kubernetes.io/name: pointserve
        app.kubernetes.io/component: jobs
    spec:
      replicas: 1  # A job is known only to the replica that took it.
      serviceName: pointserve-jobs
      selector:
        matchLabels: *jobs
      template:
        metadata:
          labels: *jobs
        spec:
          terminationGracePeriodSeconds: *grace
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *user
          containers: [*container]
          volumes: [*keys, *cache]
      volumeClaimTemplates:
        - metadata:
            name: data
          spec:
            accessModes: [ReadWriteOnce]
            resources:
              requests: {storage: 40Gi}  # above --max-job-disk

  - apiVersion: v1
    kind: Service
    metadata:
      name: pointserve-jobs
      labels: *jobs
    spec:
      selector: *jobs
      ports: *ports
