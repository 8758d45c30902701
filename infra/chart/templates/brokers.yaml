{{- include "sakia.checks" . }}
{{- $v := .Values }}
{{- $name := include "sakia.name" . }}
{{- $broker := list . "broker" }}
{{- $any := eq $v.ipFamily "IPv6" | ternary "[::]" "0.0.0.0" }}
{{- $pod := include "sakia.host" (list . "POD_IP") }}
{{- $host := printf "$(POD_NAME).%s-brokers.%s.svc.%s" $name .Release.Namespace $v.clusterDomain }}
{{- $token := include "sakia.tokenSecret" . }}
{{- $secrets := list . (dict "tls" $v.tls.secret "client-ca" $v.tls.clientCaSecret "superuser" $v.auth.passwordSecret "http" $token "store-ca" $v.store.caSecret "wal" $v.wal.profileSecret "registry" $v.registry.configSecret) }}
{{- if $v.tls.secret }}
{{- $_ := merge (last $secrets) (dict "zenoh" (printf "%s-zenoh" $name) "zenoh-tls" (include "sakia.zenohTlsSecret" .)) }}
{{- end }}
{{- /* The broker counts the bytes that it keeps, and the file system needs some more. */}}
{{- $volume := printf "%dMi" (mul $v.cache.sizeGiB 1280) }}
{{- $resources := deepCopy $v.resources }}
{{- if and $v.cache.enabled (not $v.cache.storageClass) }}
{{- /* The scheduler does not count an emptyDir's size, and a node whose disk fills evicts its pods. */}}
{{- $_ := merge $resources (dict "requests" (dict "ephemeral-storage" $volume)) }}
{{- end }}
# Brokers keep nothing. They are a StatefulSet for its names, which clients, certificates and load balancers rely on.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sakia.metadata" (list . "broker" "") | nindent 2 }}
spec:
  {{- if not $v.autoscaling.enabled }}
  replicas: {{ $v.replicas }}
  {{- end }}
  serviceName: {{ $name }}-brokers
  # Scaling waits for nobody. An update still replaces one broker at a time.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels:
      {{- include "sakia.selector" $broker | nindent 6 }}
  template:
    metadata:
      {{- include "sakia.podMetadata" $broker | nindent 6 }}
    spec:
      {{- include "sakia.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ $v.terminationGracePeriodSeconds }}
      {{- with $v.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if eq $v.zone.from "fixed" }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: topology.kubernetes.io/zone, operator: In, values: [{{ quote $v.zone.name }}]}
      {{- end }}
      topologySpreadConstraints:
        {{- if eq $v.zone.from "node" }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # The nodes of a zone that is down are tainted, so its brokers can move to the others.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              {{- include "sakia.selector" $broker | nindent 14 }}
        {{- end }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sakia.selector" $broker | nindent 14 }}
      containers:
        - name: broker
          {{- include "sakia.container" . | nindent 10 }}
          args:
            - serve
            - "--listen={{ $any }}:9092"
            - "--advertise={{ $host }}:9092"
            # Brokers meet by IP address, so a takeover never waits for a cached name to expire.
            - "--peer-listen={{ $any }}:9093"
            - "--peer-advertise={{ $pod }}:9093"
            {{- if $v.tls.secret }}
            - "--zenoh-listen=tls/{{ $any }}:7447"
            {{- else }}
            - "--zenoh-listen=tcp/{{ $any }}:7447"
            - "--zenoh-advertise=tcp/{{ $pod }}:7447"
            {{- end }}
            - "--http-listen={{ $any }}:9090"
            {{- if eq $v.external.type "loadBalancer" }}
            - "--listeners=external://{{ $any }}:9094?advertise=$(POD_NAME).{{ $v.external.domain }}:9094"
            {{- else if eq $v.external.type "hostPort" }}
            - "--listeners=external://{{ $any }}:9094?advertise={{ include "sakia.host" (list . "HOST_IP") }}:9094"
            {{- end }}
            {{- if $v.registry.enabled }}
            - "--registry-listen={{ $any }}:8081"
            {{- end }}
            {{- with $v.registry.url }}
            - {{ include "sakia.literal" . | printf "--registry-url=%s" | quote }}
            {{- end }}
            {{- if $v.registry.configSecret }}
            - --registry-config=/etc/sakia/registry/registry.properties
            {{- end }}
            {{- if $v.cache.enabled }}
            - --cache-dir=/var/cache/sakia
            - --cache-size={{ int $v.cache.sizeGiB }}GiB
            {{- end }}
            {{- if $v.tls.secret }}
            - --tls-cert=/etc/sakia/tls/tls.crt
            - --tls-key=/etc/sakia/tls/tls.key
            {{- end }}
            {{- if $v.tls.clientCaSecret }}
            - --tls-client-ca=/etc/sakia/client-ca/ca.crt
            {{- end }}
            {{- if ne $v.auth.mode "none" }}
            - --auth={{ $v.auth.mode }}
            - {{ join ";" $v.auth.superusers | include "sakia.literal" | printf "--superuser=%s" | quote }}
            {{- end }}
            {{- if $v.auth.passwordSecret }}
            - --superuser-password-file=/etc/sakia/superuser/password
            {{- end }}
            {{- if $token }}
            - --http-token-file=/etc/sakia/http/token
            {{- end }}
            {{- range $setting, $value := $v.settings }}
            {{- $flag := contains "." $setting | ternary "cluster-setting=" "" }}
            - {{ include "sakia.literal" $value | printf "--%s%s=%s" $flag $setting | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- if eq $v.zone.from "node" }}
            # Kubernetes copies this label from the node when it places the pod.
            - {name: SAKIA_ZONE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}}
            {{- else if eq $v.zone.from "fixed" }}
            - {name: SAKIA_ZONE, value: {{ quote $v.zone.name }}}
            {{- end }}
            {{- if $v.tls.secret }}
            # A name, which a certificate can hold. These are variables so that `kubectl exec ... sakia fleet` has them too.
            - {name: SAKIA_ZENOH_ADVERTISE, value: "tls/{{ $host }}:7447"}
            - {name: SAKIA_ZENOH_CONFIG, value: /etc/sakia/zenoh/config.json}
            {{- end }}
            {{- with $v.wal.url }}
            - {name: SAKIA_WAL_STORE, value: {{ include "sakia.literal" . | quote }}}
            {{- end }}
            {{- include "sakia.storeEnv" . | indent 12 }}
          {{- with $v.store.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peers, containerPort: 9093}
            - {name: http, containerPort: 9090}
            - {name: zenoh, containerPort: 7447}
            {{- if eq $v.external.type "loadBalancer" }}
            - {name: external, containerPort: 9094}
            {{- else if eq $v.external.type "hostPort" }}
            - {name: external, containerPort: 9094, hostPort: 9094}
            {{- end }}
            {{- if $v.registry.enabled }}
            - {name: registry, containerPort: 8081{{ eq $v.external.type "hostPort" | ternary ", hostPort: 8081" "" }}}
            {{- end }}
          # /healthz answers while the journal is replayed and while the store is away, which no restart would mend.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            # Not minReadySeconds, which drains ignore, and under the Parallel policy so do updates.
            initialDelaySeconds: {{ int $v.settleSeconds }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{ toJson $resources }}
          volumeMounts:
            {{- if $v.cache.enabled }}
            - {name: cache, mountPath: /var/cache/sakia}
            {{- end }}
            {{- include "sakia.mounts" $secrets | indent 12 }}
      volumes:
        {{- if and $v.cache.enabled $v.cache.storageClass }}
        # A claim that outlived its pod would tie the broker to one zone.
        - name: cache
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                storageClassName: {{ quote $v.cache.storageClass }}
                resources: {requests: {storage: {{ $volume }}}}
        {{- else if $v.cache.enabled }}
        - {name: cache, emptyDir: {sizeLimit: {{ $volume }}}}
        {{- end }}
        {{- include "sakia.volumes" $secrets | indent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sakia.metadata" (list . "broker" "") | nindent 2 }}
  annotations: {{ toJson $v.serviceAccount.annotations }}
