package v1beta1

import (
	"testing"
	"time"
)

const (
	ageKey = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"
	sshKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl me@desk"
)

var (
	backup    = within("backup: {_}")
	encrypted = within(backup("encryptTo: [" + ageKey + "], copies: {_}"))
	s3        = within(backup("copies: {s3: {_}}"))
	s3At      = within(s3("bucket: abc, accessKeyID: a, secretAccessKey: b, endpoint: '_'"))
)

func TestBackupRefusals(t *testing.T) {
	for _, r := range []rule{
		{backup("schedule: nightly"), "schedule", "write a cron line"},
		{backup("schedule: '0 25 * * *'"), "schedule", "above maximum"},
		{backup("schedule: '0 0 30 2 *'"), "schedule", "never comes"},
		{backup("schedule: TZ=UTC"), "schedule", "time zone"},
		{backup("schedule: 'CRON_TZ=UTC 0 0 * * *'"), "schedule", "time zone"},
		{backup("schedule: '@every 0s'"), "schedule", "under a second"},
		{backup("schedule: '@every -1h'"), "schedule", "under a second"},
		{backup("keep: 0"), "keep", "disabled: true"},
		{backup("directory: backups"), "backup.directory", "absolute"},
		{backup("copies: {directory: nas}"), "copies.directory", "absolute"},
		{backup("directory: /a, copies: {directory: /a/}"), "copies.directory", "already"},
		{backup("encryptTo: [" + ageKey + ", /etc/key.pub]"), "encryptTo[1]", "no public key"},
		{backup("copies: {workers: [w1]}"), "workers", "needs spec.backup.encryptTo"},
		{encrypted("workers: [W_1]"), "workers[0]", "no node's name"},
		{encrypted("workers: [w1, w1]"), "workers[1]", "already used"},

		{s3At(""), "endpoint", "required"},
		{s3At("h:9000"), "endpoint", "not a server alone"},
		{s3At("s3://h"), "endpoint", "not a server alone"},
		{s3At("https://:9000"), "endpoint", "not a server alone"},
		{s3At("https://h/bucket"), "endpoint", "not a server alone"},
		{s3At("http://h', caFile: '/ca.crt"), "caFile", "no use"},
		{s3At("https://h', caFile: 'ca.crt"), "caFile", "absolute"},
		{s3("endpoint: 'https://h', accessKeyID: a, secretAccessKey: b"), "bucket", "required"},
		{s3("endpoint: 'https://h', accessKeyID: a, secretAccessKey: b, bucket: abc/site"), "bucket", "as prefix"},
		{s3("endpoint: 'https://h', bucket: abc, secretAccessKey: b"), "accessKeyID", "required"},
		{s3("endpoint: 'https://h', bucket: abc, accessKeyID: a"), "secretAccessKey", "required"},
	} {
		r.check(t, problemsOf("spec: {"+r.spec+"}"))
	}
}

func TestBackupNotices(t *testing.T) {
	wantFindings(t, false, []rule{
		{backup("disabled: true, keep: 3"), "backup", "no effect"},
		{s3At("http://h"), "endpoint", "in the clear"},
	})
	for _, spec := range []string{
		backup("disabled: true"),
		backup("keep: 1, directory: /a, copies: {directory: /b}"),
		backup("encryptTo: ['" + sshKey + "'], copies: {workers: [w1, w2.example.com]}"),
		encrypted("s3: {endpoint: 'http://h:9000/', bucket: abc, accessKeyID: a, secretAccessKey: b}"),
		s3At("https://[2001:db8::1]:9000"),
	} {
		_, findings := mustParse(t, "spec: {"+spec+"}")
		wantEqual(t, spec, findings, nil)
	}
}

func TestBackupTimes(t *testing.T) {
	now := time.Date(2025, time.March, 1, 7, 0, 0, 0, time.UTC)
	for schedule, want := range map[string]string{
		"":             "2025-03-01 12:00:00",
		" 30 2 * * * ": "2025-03-02 02:30:00",
		"@every 90s":   "2025-03-01 07:01:30",
		"0 0 29 2 *":   "2028-02-29 00:00:00",
	} {
		times, err := Backup{Schedule: schedule}.Times()
		if err != nil {
			t.Fatalf("%q: %v", schedule, err)
		}
		wantEqual(t, schedule, times.Next(now).Format(time.DateTime), want)
	}
}

// The object is readable in the cluster, and the section may hold the key of a bucket.
func TestBackupStaysOutOfTheDynamicConfig(t *testing.T) {
	config, _ := mustParse(t, "spec: {"+s3At("https://h")+"}")
	wantEqual(t, "cluster-wide", config.Spec.ClusterWide().Backup, Backup{})

	next, _, err := config.Spec.WithDynamic([]byte(`{}`))
	wantEqual(t, "error", err, nil)
	wantEqual(t, "under an object", next.Backup, config.Spec.Backup)
	if _, _, err := config.Spec.WithDynamic([]byte(`{"backup": {"keep": 1}}`)); err == nil {
		t.Error("an object changed the section")
	}
}
