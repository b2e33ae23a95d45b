# For the job of "keelson metrics job".
# An alert's label or annotation "reason" is a code, which docs/reasons.md explains.
groups:
  - name: keelson
    rules:
      - alert: KeelsonNodeDown
        expr: up{job="keelson"} == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: '{{ $labels.instance }} does not answer.'}
      - alert: KeelsonNodeNotReady
        expr: keelson_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: '{{ $labels.instance }} is not ready; "keelson status" has the cause.'}
      - alert: KeelsonProblem
        expr: keelson_problem > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} keeps {{ $labels.instance }} from being ready: {{ $labels.reason }}.'
          runbook: 'docs/reasons.md#{{ $labels.reason | toLower }}'
      - alert: KeelsonWarning
        expr: keelson_warning > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.instance }} warns of {{ $labels.reason }}; "keelson status" has the details.'
          runbook: 'docs/reasons.md#{{ $labels.reason | toLower }}'
      - alert: KeelsonMirrorDegraded
        expr: keelson_warning{reason="MirrorDegraded"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has lost a half of its mirrored system disk.'
          reason: MirrorDegraded
      - alert: KeelsonServiceKeepsRestarting
        expr: increase(keelson_service_restarts_total[30m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} keeps restarting on {{ $labels.instance }}.'
          reason: ServiceFailed
      - alert: KeelsonCertificatesNotRenewed
        expr: keelson_certificate_life_left_ratio < 0.4
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has failed to renew its certificates.'
          reason: CertificatesNotIssued
      - alert: KeelsonClockNotSynchronised
        expr: keelson_clock_synchronised == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} reaches no time server.'
          reason: ClockUnsynchronised
      - alert: KeelsonConfigurationBehind
        expr: keelson_config_revision < on (job) group_left max by (job) (keelson_config_revision)
        for: 1h
        labels: {severity: warning}
        annotations: {summary: '{{ $labels.instance }} has not taken the newest configuration.'}
      - alert: KeelsonAddonNotApplied
        expr: keelson_addon_applied == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: 'The add-on {{ $labels.addon }} is not applied.'}
      - alert: KeelsonEtcdHasNoLeader
        expr: etcd_server_has_leader{job="keelson"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'etcd on {{ $labels.instance }} has no quorum.'
          reason: EtcdNoQuorum
      - alert: KeelsonEtcdNearItsQuota
        expr: etcd_mvcc_db_total_size_in_bytes{job="keelson"} / etcd_server_quota_backend_bytes > 0.8
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: 'etcd on {{ $labels.instance }} has used over 80% of its quota.'
          reason: EtcdNearQuota
      - alert: KeelsonEtcdDiskIsSlow
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job="keelson"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: 'The disk of {{ $labels.instance }} is too slow for etcd.'}
      - alert: KeelsonBackupIsOld
        expr: time() - max by (job) (keelson_backup_timestamp_seconds) > 2 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'No controller has taken a backup for two days.'
          reason: BackupsFailing
      - alert: KeelsonBackupUploadFails
        expr: max by (job) (keelson_backup_upload_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The newest backup is not reaching the bucket.'
          reason: BackupsFailing
      - alert: KeelsonBackupIsPartial
        expr: max by (job, claim) (keelson_backup_volume_missing{reason="BackupPartial"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'The newest backup lacks the volume of {{ $labels.claim }}; "keelson status" has the cause.'
          reason: BackupPartial
      - alert: KeelsonVolumeBackupsFail
        expr: max by (job) (keelson_backup_volumes_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Backups in the bucket are not getting their volumes, or old ones are not being deleted.'
          reason: VolumeBackupsFailing
      - alert: KeelsonAPIServerFails
        expr: >-
          sum by (instance) (rate(apiserver_request_total{job="keelson",code=~"5.."}[5m]))
          / sum by (instance) (rate(apiserver_request_total{job="keelson"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: 'Over 5% of requests fail on {{ $labels.instance }}.'}
      - alert: KeelsonDiskNearlyFull
        expr: node_filesystem_avail_bytes{job="keelson"} / node_filesystem_size_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.mountpoint }} on {{ $labels.instance }} is over 85% full.'
          reason: FilesystemNearlyFull
      - alert: KeelsonDiskReadOnly
        expr: node_filesystem_readonly{job="keelson"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.mountpoint }} on {{ $labels.instance }} has become read-only.'
          reason: FilesystemHadError
      - alert: KeelsonDiskFailing
        expr: keelson_disk_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.device }} on {{ $labels.instance }}, with the serial {{ $labels.serial }}, is failing.'
          reason: DiskFailing
      - alert: KeelsonDiskWornOut
        expr: keelson_disk_wear_ratio >= 0.9
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.device }} on {{ $labels.instance }} has used 90% of its rated life.'
          reason: DiskNeedsAttention
      - alert: KeelsonMemoryNearlyFull
        expr: node_memory_MemAvailable_bytes{job="keelson"} / node_memory_MemTotal_bytes < 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: '{{ $labels.instance }} has under 5% of its memory left.'}
