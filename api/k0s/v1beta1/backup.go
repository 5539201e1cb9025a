package v1beta1

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// The defaults of Backup, which is empty in a default config so that k0s can read that.
const (
	DefaultBackupSchedule = "0 */6 * * *"
	DefaultBackupKeep     = 12
)

// Backup configures the backups that each controller takes by itself. k0s lacks it.
type Backup struct {
	// Disabled takes no scheduled backups.
	Disabled bool `json:"disabled,omitempty"`
	// Schedule is a cron line in the host's time zone, or "@every" and a duration.
	Schedule string `json:"schedule,omitempty"`
	// Keep is how many of this controller's backups stay in each place.
	Keep int `json:"keep,omitempty"`
	// Directory is where backups are first written. Empty means `backups` in the data directory.
	Directory string `json:"directory,omitempty"`
	// EncryptTo lists age recipients and SSH public keys.
	EncryptTo []string     `json:"encryptTo,omitempty"`
	Copies    BackupCopies `json:"copies,omitzero"`
}

// BackupCopies are the places off the controller that get each backup.
type BackupCopies struct {
	// Directory is a directory that the host has mounted.
	Directory string `json:"directory,omitempty"`
	// Workers are the names of nodes that fetch each backup. They need `encryptTo`.
	Workers []string  `json:"workers,omitempty"`
	S3      *BackupS3 `json:"s3,omitempty"`
}

// BackupS3 is a bucket on a server that speaks S3.
type BackupS3 struct {
	// Endpoint is an http or https URL without a path.
	Endpoint string `json:"endpoint"`
	// Bucket is the name of a bucket that exists.
	Bucket string `json:"bucket"`
	// Prefix is a path in the bucket.
	Prefix string `json:"prefix,omitempty"`
	// Region is the bucket's region.
	Region string `json:"region,omitempty"`
	// AccessKeyID names a key that may list, write and delete there.
	AccessKeyID string `json:"accessKeyID"`
	// SecretAccessKey is that key's secret.
	SecretAccessKey string `json:"secretAccessKey"`
	// CAFile vouches for the server in place of the host's authorities.
	CAFile string `json:"caFile,omitempty"`
}

// Kept returns Keep or its default.
func (b Backup) Kept() int { return cmp.Or(b.Keep, DefaultBackupKeep) }

// Times parses Schedule or its default.
func (b Backup) Times() (cron.Schedule, error) {
	line := cmp.Or(strings.TrimSpace(b.Schedule), DefaultBackupSchedule)
	// The parser would panic on a zone with nothing after it, and a host may have no zone files.
	if strings.Contains(line, "TZ=") {
		return nil, errors.New("it names a time zone, and the host's is always used")
	}
	if text, ok := strings.CutPrefix(line, "@every "); ok {
		if every, err := time.ParseDuration(text); err == nil && every < time.Second {
			return nil, errors.New("its interval is under a second")
		}
	}
	times, err := cron.ParseStandard(line)
	if err == nil && times.Next(time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("that day never comes")
	}
	return times, err
}
