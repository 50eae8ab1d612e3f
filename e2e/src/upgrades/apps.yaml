# The apps of the upgrade tests. Between them and apps.rs, they set every field of the released WebApp.
apiVersion: v1
kind: Secret
metadata: {namespace: team, name: db, labels: {flotilla.dev/deliver: "true"}}
stringData: {password: for-tests-only}
---
apiVersion: v1
kind: Secret
metadata: {namespace: team, name: pull, labels: {flotilla.dev/deliver: "true"}}
type: kubernetes.io/dockerconfigjson
stringData: {.dockerconfigjson: '{"auths": {}}'}
---
apiVersion: v1
kind: Secret
metadata: {namespace: team, name: tls, labels: {flotilla.dev/deliver: "true"}}
type: kubernetes.io/tls
stringData: {tls.crt: for-tests-only, tls.key: for-tests-only}
---
apiVersion: v1
kind: Secret
metadata: {namespace: team, name: vanishing, labels: {flotilla.dev/deliver: "true"}}
stringData: {KEY: for-tests-only}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: full}
spec:
  image: registry.example.com/full:1
  imagePullPolicy: Always
  imagePullSecrets: [{name: pull}]
  command: [sh, -c]
  args: ["serve --cluster=$(cluster.name) && echo done > /dev/null"]
  restartedAt: "2026-01-05T12:00:00Z"
  commonLabels: {team: a}
  podLabels: {tier: web}
  podAnnotations: {example.com/scrape: "true"}
  ports:
    - {name: http, containerPort: 8081, appProtocol: http, protocol: TCP}
    - {name: dns, containerPort: 5353, protocol: UDP}
  config: {GONE: x, REGION: $(cluster.labels.region)}
  files: {/etc/gone: x, /etc/full/full.toml: "a = 1\n"}
  env:
    - {name: UNSET, value: x}
    - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}
  envFrom: [{secretRef: {name: local, optional: true}}]
  # The API server rewrites these quantities as 500m and 1536Mi.
  resources: {requests: {cpu: "0.5"}, limits: {memory: 1.5Gi}}
  securityContext: {runAsNonRoot: true}
  defaultReadinessProbe: false
  readinessProbe: {httpGet: {path: /ready, port: http}}
  livenessProbe: {httpGet: {path: /live, port: http}, periodSeconds: 5}
  startupProbe: {tcpSocket: {port: http}, failureThreshold: 30}
  podSpec:
    containers:
      - {name: app, workingDir: /srv}
      - {name: sidecar, image: "registry.example.com/sidecar:1"}
    volumes: [{name: db, secret: {secretName: db}}]
  deployment:
    annotations: {example.com/owner: a}
    labels: {part: deployment}
    minReadySeconds: 1
    revisionHistoryLimit: 3
    strategy: {type: Recreate}
  autoscaling:
    enabled: true
    minReplicas: 1
    maxReplicas: 5
    metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 0.5Gi}}}]
    behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
  disruptionBudget: {maxUnavailable: 1}
  serviceAccount: {create: true, name: runner, annotations: {role: $(cluster.name)}}
  service:
    enabled: true
    name: front
    type: LoadBalancer
    headless: false
    annotations: {example.com/balancer: a}
    labels: {part: front}
    selector: {tier: web}
    externalTrafficPolicy: Local
    loadBalancerClass: example.com/balancer
    loadBalancerIP: 192.0.2.1
    loadBalancerSourceRanges: [192.0.2.0/24]
    sessionAffinity: ClientIP
    ports: [{name: http, port: 80, targetPort: http, nodePort: 30001, protocol: TCP, appProtocol: http}]
  extraServices:
    - {name: peers, headless: true}
    - name: side
      enabled: true
      type: LoadBalancer
      annotations: {example.com/balancer: b}
      labels: {part: side}
      selector: {tier: web}
      externalTrafficPolicy: Cluster
      loadBalancerClass: example.com/balancer
      loadBalancerIP: 192.0.2.2
      loadBalancerSourceRanges: [192.0.2.0/25]
      sessionAffinity: None
      ports: [{name: dns, port: 53, targetPort: 5353, nodePort: 30002, protocol: UDP, appProtocol: dns}]
  ingress:
    enabled: true
    className: nginx
    annotations: {example.com/ingress: a}
    hosts: [$(cluster.name).example.com]
    paths: [{path: /, pathType: Prefix, port: http}]
    tls: [{hosts: [$(cluster.name).example.com], secretName: tls}]
  httpRoute:
    enabled: true
    hostnames: [example.com]
    parentRefs: [{name: gateway}]
    rules:
      - port: http
        matches: [{path: {type: PathPrefix, value: /}}]
        filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-debug]}}]
  placement:
    selector:
      matchLabels: {env: prod}
      matchExpressions: [{key: region, operator: In, values: [eu, cn]}]
  deletionPolicy: Delete
  overrides:
    - selector:
        matchLabels: {region: cn}
        matchExpressions: [{key: env, operator: NotIn, values: [staging]}]
      registry: mirror.example.cn
      config: {TIER: edge}
      unset: {config: [GONE], env: [UNSET], files: [/etc/gone]}
    - clusters: [sha-1]
      image: registry.example.com/full:1-cn
      args: [serve --cn]
      env: [{name: CN, value: "1"}]
      files: {/etc/cn: "1"}
      podAnnotations: {cn: "1"}
      podSpec: {terminationGracePeriodSeconds: 5}
      resources: {limits: {memory: 2Gi}}
      serviceAccount: {create: true, name: runner-cn, annotations: {cn: "1"}}
      autoscaling:
        enabled: true
        minReplicas: 2
        maxReplicas: 4
        metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]
        behavior: {scaleUp: {stabilizationWindowSeconds: 30}}
      service:
        enabled: true
        name: front-cn
        type: LoadBalancer
        headless: false
        annotations: {cn: "1"}
        labels: {cn: "1"}
        selector: {team: a}
        externalTrafficPolicy: Cluster
        loadBalancerClass: example.cn/balancer
        loadBalancerIP: 192.0.2.3
        loadBalancerSourceRanges: [198.51.100.0/24]
        sessionAffinity: None
        ports: [{name: http, port: 8000, targetPort: 8081, nodePort: 30003, protocol: TCP, appProtocol: http}]
      ingress:
        enabled: true
        className: alb
        annotations: {cn: "1"}
        hosts: [example.cn]
        paths: [{path: /cn, pathType: Exact, port: 8000}]
        tls: [{hosts: [example.cn], secretName: local-tls}]
      httpRoute:
        enabled: true
        hostnames: [example.cn]
        parentRefs: [{name: gateway-cn}]
        rules:
          - port: 8000
            matches: [{path: {type: Exact, value: /cn}}]
            filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [server]}}]
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: picked}
spec:
  image: picked:1
  replicas: 2
  disruptionBudget: {minAvailable: 50%}
  overrides: [{clusters: [sha-1], replicas: 1}]
  placement:
    all: true
    count: 2
    spreadBy: [region]
    failover: {after: 1h, failback: Automatic}
    maxRemovals: 50%
    maxUnreachable: 1
    tolerations: [{key: example.com/gpu, operator: Equal, value: "true", effect: NoSchedule}]
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: split}
spec:
  image: split:1
  envFrom: [{secretRef: {name: vanishing}}]
  placement:
    clusters: [fra-1, sha-1]
    split:
      totalReplicas: 3
      spillAfter: 1h
      weights:
        - {clusters: [fra-1], weight: 2}
        - weight: 1
          selector: {matchLabels: {env: prod}, matchExpressions: [{key: region, operator: In, values: [cn]}]}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: default, name: adopted}
spec: {image: "adopted:1", adopt: true, placement: {clusters: [fra-1]}}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: promoting}
spec:
  image: promoting:1
  config: {VERSION: "1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: soaking}
spec: {image: "soaking:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: updating}
spec: {image: "updating:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: paused}
spec: {image: "paused:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: rolled-back}
spec: {image: "rolled-back:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: halted}
spec: {image: "halted:1", rollout: {onFailure: Halt}}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: held}
spec: {image: "held:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: team, name: mistyped}
spec: {image: "mistyped:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: leaving, name: deleted}
spec: {image: "deleted:1", placement: {all: true}}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: leaving, name: kept}
spec: {image: "kept:1", placement: {all: true}, deletionPolicy: Keep}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: leaving, name: stuck}
spec: {image: "stuck:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: leaving, name: finalizing}
spec: {image: "finalizing:1"}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {namespace: leaving, name: failed-over}
spec: {image: "failed-over:1", placement: {clusters: [iad-1], count: 1, failover: {after: 1s}}}
