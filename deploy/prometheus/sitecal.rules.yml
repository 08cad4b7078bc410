groups:
  - name: sitecal
    rules:
      - alert: SitecalDown
        expr: up{job=~"sitecal.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} does not answer. Start it, and read its log."

      - alert: SitecalTlsExpiring
        expr: sitecal_tls_expiry_timestamp_seconds - time() < 30 * 86400 >= 7 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The coordinator's TLS certificate expires within 30 days. It must be renewed.

      - alert: SitecalTlsExpiring
        expr: sitecal_tls_expiry_timestamp_seconds - time() < 7 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The coordinator's TLS certificate has under 7 days left. Without it, no site connects.

  - name: sitecal-coordinator
    rules:
      - alert: SitecalSiteAbsent
        expr: sitecal_site_present == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} is not connected. Contact its operator."

      # A study that makes progress also waits, round after round, for its slowest site.
      - alert: SitecalStudyWaiting
        expr: >-
          sitecal_study_waiting_for == 1
          unless on (job, instance, study) changes(sitecal_study_round[30m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Study {{ $labels.study }} waits for {{ $labels.site }}. See sitecal coordinator status."

      - alert: SitecalStudyStopped
        expr: sitecal_studies{state="stopped"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A study has stopped. sitecal coordinator status gives the cause.

  - name: sitecal-site
    rules:
      - alert: SitecalDisconnected
        expr: sitecal_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This site cannot reach the coordinator. Run sitecal site check.

      # "restarted" only asks the coordinator to resume, and needs nobody.
      - alert: SitecalSiteFault
        expr: increase(sitecal_faults_total{fault!="restarted"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "This site answered with the fault '{{ $labels.fault }}'. Read last-error.txt."

      - alert: SitecalApprovalPending
        expr: sitecal_approvals_pending > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A study awaits this site's decision. Run sitecal site approve.

      - alert: SitecalDiskLow
        expr: sitecal_disk_free_bytes < 5e9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The site's disk has under 5 GB free. Free some space.

      - alert: SitecalDrift
        expr: sitecal_drift_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: New patients have drifted, so all are referred. Run sitecal site recalibrate.

      - alert: SitecalNoGuarantee
        expr: sitecal_guarantee_holds == 0 unless sitecal_drift_alarm == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No guarantee holds, so all patients are referred. Read the calibration certificate.

      # A busy laboratory always has some slides that are awaited or still being written.
      - alert: SitecalSlidesUnprocessed
        expr: sitecal_unprocessed_slides{cause!~"awaited|incomplete"} > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Slides have had no prediction for 6 hours. The cause is '{{ $labels.cause }}'."

      - alert: SitecalWatchStalled
        expr: time() - sitecal_watch_last_success_timestamp_seconds > 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The watched folder has not been read for an hour. Read the site's log.
