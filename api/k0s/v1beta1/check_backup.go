package v1beta1

import (
	"net/url"
	slashed "path"
	"reflect"
	"regexp"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"k8s.io/apimachinery/pkg/util/validation"
)

const backupPath path = "spec.backup"

var bucketName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{1,61}[A-Za-z0-9]$`)

func (c *checker) checkBackup() {
	b, copies := c.spec.Backup, backupPath.Key("copies")
	if _, err := b.Times(); err != nil {
		c.invalid(backupPath.Key("schedule"), `cannot be used: %v; write a cron line such as "30 2 * * *", or "@every 6h"`, err)
	}
	if c.node.Has(backupPath.Key("keep")) && b.Keep < 1 {
		c.invalid(backupPath.Key("keep"), "must be 1 or more; to take no backups, set disabled: true")
	}
	c.absolutePath(backupPath.Key("directory"), b.Directory)
	c.absolutePath(copies.Key("directory"), b.Copies.Directory)
	if b.Directory != "" && slashed.Clean(b.Directory) == slashed.Clean(b.Copies.Directory) {
		c.invalid(copies.Key("directory"), "is where the backups are written already; name a directory on another machine, or remove the key")
	}
	for i, key := range b.EncryptTo {
		_, ageErr := age.ParseX25519Recipient(key)
		// The value is not quoted, as it may be the private key.
		if _, sshErr := agessh.ParseRecipient(key); ageErr != nil && sshErr != nil {
			c.invalid(backupPath.Key("encryptTo").Index(i), "is no public key; give an age1... recipient, or the line of an ssh-ed25519 or ssh-rsa public key")
		}
	}
	if len(b.Copies.Workers) > 0 && len(b.EncryptTo) == 0 {
		c.invalid(copies.Key("workers"), "needs spec.backup.encryptTo, as a worker must not read the cluster's keys; list a public key there, and keep the private one off the site")
	}
	seen := map[string]path{}
	for i, name := range b.Copies.Workers {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			c.invalid(copies.Key("workers").Index(i), "%s is no node's name; use one that `kubectl get nodes` shows", quote(name))
		}
		c.unique(seen, copies.Key("workers").Index(i), name)
	}
	if b.Copies.S3 != nil {
		c.checkS3(copies.Key("s3"), *b.Copies.S3)
	}
	if b.Disabled && !reflect.DeepEqual(b, Backup{Disabled: true}) {
		c.notice(backupPath, "has no effect: scheduled backups are disabled")
	}
}

func (c *checker) checkS3(at path, s3 BackupS3) {
	const example = "a URL such as https://s3.example.org:9000"
	if c.required(at.Key("endpoint"), s3.Endpoint, example) {
		server, err := url.Parse(s3.Endpoint)
		switch {
		case err != nil || server.Scheme != "http" && server.Scheme != "https" || server.Hostname() == "" ||
			strings.TrimSuffix(s3.Endpoint, "/") != server.Scheme+"://"+server.Host:
			c.invalid(at.Key("endpoint"), "%s is not a server alone; write %s, with no bucket, path or user", quote(s3.Endpoint), example)
		case server.Scheme == "http" && s3.CAFile != "":
			c.invalid(at.Key("caFile"), "is of no use with an http endpoint; use https, or remove it")
		case server.Scheme == "http" && len(c.spec.Backup.EncryptTo) == 0:
			c.notice(at.Key("endpoint"), "sends the cluster's keys over the network in the clear; use https, or set spec.backup.encryptTo")
		}
	}
	if c.required(at.Key("bucket"), s3.Bucket, "the name of a bucket that exists") && !bucketName.MatchString(s3.Bucket) {
		c.invalid(at.Key("bucket"), "%s is no bucket's name; give the name alone, and a path in it as prefix", quote(s3.Bucket))
	}
	c.required(at.Key("accessKeyID"), s3.AccessKeyID, "the ID of a key that may list, write and delete there")
	c.required(at.Key("secretAccessKey"), s3.SecretAccessKey, "that key's secret")
	c.absolutePath(at.Key("caFile"), s3.CAFile)
}
