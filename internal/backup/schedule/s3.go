package schedule

import (
	"context"
	"io"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"atoll.dev/atoll/api/k0s/v1beta1"
	"atoll.dev/atoll/internal/pki"
)

// bucket is a series.Place on a server that speaks S3.
type bucket struct{ v1beta1.BackupS3 }

func (b bucket) key(name string) string {
	if dir := strings.Trim(b.Prefix, "/"); dir != "" {
		return dir + "/" + name
	}
	return name
}

// with connects anew each time, so that a corrected CA file needs no restart.
func (b bucket) with(use func(*minio.Client) error) error {
	server, err := url.Parse(b.Endpoint)
	if err != nil {
		return err
	}
	secure := server.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	if b.CAFile != "" {
		if transport.TLSClientConfig.RootCAs, err = pki.ReadPool(b.CAFile); err != nil {
			return err
		}
	}
	client, err := minio.New(server.Host, &minio.Options{
		Creds: credentials.NewStaticV4(b.AccessKeyID, b.SecretAccessKey, ""), Secure: secure, Region: b.Region, Transport: transport, MaxRetries: 2,
	})
	if err != nil {
		return err
	}
	return use(client)
}

func (b bucket) List(ctx context.Context, prefix string) (names []string, err error) {
	err = b.with(func(client *minio.Client) error {
		for object := range client.ListObjectsIter(ctx, b.Bucket, minio.ListObjectsOptions{Prefix: b.key(prefix)}) {
			if object.Err != nil {
				return object.Err
			}
			names = append(names, strings.TrimPrefix(object.Key, b.key("")))
		}
		return ctx.Err()
	})
	return names, err
}

func (b bucket) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	return b.with(func(client *minio.Client) error {
		_, err := client.PutObject(ctx, b.Bucket, b.key(name), content, size, minio.PutObjectOptions{
			ContentType: "application/octet-stream", SendContentMd5: true, NumThreads: 1,
		})
		return err
	})
}

func (b bucket) Remove(ctx context.Context, name string) error {
	return b.with(func(client *minio.Client) error {
		return client.RemoveObject(ctx, b.Bucket, b.key(name), minio.RemoveObjectOptions{})
	})
}
