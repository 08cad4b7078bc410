# promtool test rules deploy/prometheus/sitecal.rules.test.yml
rule_files: [sitecal.rules.yml]
evaluation_interval: 1m

tests:
  - name: a daemon is down, but not for a restart, and other jobs are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="sitecal-site"}', values: 1 0x20}
      - {series: 'up{job="sitecal-coordinator"}', values: 1 1 1 1 1 0 0 1x20}
      - {series: 'up{job="node"}', values: 0x20}
    alert_rule_test:
      - alertname: SitecalDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: sitecal-site}
            exp_annotations: {summary: "sitecal-site does not answer. Start it, and read its log."}

  - name: expiry warns, then is critical, and an unknown date is silent
    interval: 1m
    input_series:
      - {series: 'sitecal_tls_expiry_timestamp_seconds{instance="40 days"}', values: 3456000x10}
      - {series: 'sitecal_tls_expiry_timestamp_seconds{instance="20 days"}', values: 1728000x10}
      - {series: 'sitecal_tls_expiry_timestamp_seconds{instance="expired"}', values: 1x10}
      - {series: 'sitecal_tls_expiry_timestamp_seconds{instance="unknown"}', values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
    alert_rule_test:
      - alertname: SitecalTlsExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: 20 days}
            exp_annotations:
              summary: The coordinator's TLS certificate expires within 30 days. It must be renewed.
          - exp_labels: {severity: critical, instance: expired}
            exp_annotations:
              summary: The coordinator's TLS certificate has under 7 days left. Without it, no site connects.

  - name: a site that goes away is named, and one that reboots is not
    interval: 1m
    input_series:
      - {series: 'sitecal_site_present{site="North"}', values: 1 0x20}
      - {series: 'sitecal_site_present{site="South"}', values: 1x10 0x8 1}
    alert_rule_test:
      - {alertname: SitecalSiteAbsent, eval_time: 15m, exp_alerts: []}
      - alertname: SitecalSiteAbsent
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, site: North}
            exp_annotations: {summary: North is not connected. Contact its operator.}

  - name: a study waits only if its rounds stand still
    interval: 1m
    input_series:
      - {series: 'sitecal_study_waiting_for{study="stuck",site="North"}', values: 1x70}
      - {series: 'sitecal_study_round{study="stuck"}', values: 4x70}
      - {series: 'sitecal_study_waiting_for{study="moving",site="North"}', values: 1x70}
      - {series: 'sitecal_study_round{study="moving"}', values: 1+1x70}
    alert_rule_test:
      - alertname: SitecalStudyWaiting
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, study: stuck, site: North}
            exp_annotations: {summary: Study stuck waits for North. See sitecal coordinator status.}

  - name: a stopped study
    interval: 1m
    input_series:
      - {series: 'sitecal_studies{state="stopped"}', values: 0x9 1x10}
      - {series: 'sitecal_studies{state="finished"}', values: 3x20}
    alert_rule_test:
      - {alertname: SitecalStudyStopped, eval_time: 9m, exp_alerts: []}
      - alertname: SitecalStudyStopped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, state: stopped}
            exp_annotations: {summary: A study has stopped. sitecal coordinator status gives the cause.}

  - name: a site's first fault counts, a restart does not, and the alert ends
    interval: 1m
    input_series:
      - {series: 'sitecal_faults_total{fault="disk"}', values: 0 0 1x80}
      - {series: 'sitecal_faults_total{fault="restarted"}', values: 0 0 1x80}
    alert_rule_test:
      - alertname: SitecalSiteFault
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, fault: disk}
            exp_annotations:
              summary: This site answered with the fault 'disk'. Read last-error.txt.
      - {alertname: SitecalSiteFault, eval_time: 70m, exp_alerts: []}

  - name: an ailing site beside a healthy one
    interval: 1m
    input_series:
      - {series: 'sitecal_connected{instance="ill"}', values: 0x400}
      - {series: 'sitecal_connected{instance="well"}', values: 1x400}
      - {series: 'sitecal_approvals_pending{instance="ill"}', values: 1x400}
      - {series: 'sitecal_approvals_pending{instance="well"}', values: 0x400}
      - {series: 'sitecal_disk_free_bytes{instance="ill"}', values: 4000000000x400}
      - {series: 'sitecal_disk_free_bytes{instance="well"}', values: 6000000000x400}
      - {series: 'sitecal_unprocessed_slides{instance="ill",cause="unlisted"}', values: 2x400}
      - {series: 'sitecal_unprocessed_slides{instance="well",cause="unlisted"}', values: 2x300 0 2x100}
      - {series: 'sitecal_unprocessed_slides{instance="well",cause="awaited"}', values: 9x400}
      - {series: 'sitecal_watch_last_success_timestamp_seconds{instance="ill"}', values: 60x400}
      - {series: 'sitecal_watch_last_success_timestamp_seconds{instance="well"}', values: 0+60x400}
    alert_rule_test:
      - alertname: SitecalDisconnected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill}
            exp_annotations:
              summary: This site cannot reach the coordinator. Run sitecal site check.
      - alertname: SitecalApprovalPending
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: info, instance: ill}
            exp_annotations:
              summary: A study awaits this site's decision. Run sitecal site approve.
      - alertname: SitecalDiskLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill}
            exp_annotations: {summary: The site's disk has under 5 GB free. Free some space.}
      - alertname: SitecalSlidesUnprocessed
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill, cause: unlisted}
            exp_annotations:
              summary: Slides have had no prediction for 6 hours. The cause is 'unlisted'.
      - alertname: SitecalWatchStalled
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, instance: ill}
            exp_annotations:
              summary: The watched folder has not been read for an hour. Read the site's log.

  - name: drift raises one alert, and too few patients another
    interval: 1m
    input_series:
      - {series: 'sitecal_drift_alarm{instance="drifted"}', values: 1x20}
      - {series: 'sitecal_guarantee_holds{instance="drifted"}', values: 0x20}
      - {series: 'sitecal_drift_alarm{instance="small"}', values: 0x20}
      - {series: 'sitecal_guarantee_holds{instance="small"}', values: 0x20}
      - {series: 'sitecal_drift_alarm{instance="well"}', values: 0x20}
      - {series: 'sitecal_guarantee_holds{instance="well"}', values: 1x20}
    alert_rule_test:
      - alertname: SitecalDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: drifted}
            exp_annotations:
              summary: New patients have drifted, so all are referred. Run sitecal site recalibrate.
      - alertname: SitecalNoGuarantee
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: small}
            exp_annotations:
              summary: No guarantee holds, so all patients are referred. Read the calibration certificate.
