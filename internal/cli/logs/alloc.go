package logs

import (
	"context"
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"nomad-driver-elastic/internal/cli/remote"
	"nomad-driver-elastic/internal/cluster/client"
)

// readTime lets a chunk cross a slow link.
const readTime = time.Minute

// allocFolder reads through Nomad's servers, as the clients may be out of the operator's reach.
type allocFolder struct {
	client                 *nomad.Client
	namespace, alloc, task string
}

func (f allocFolder) query(ctx context.Context, name string) *nomad.QueryOptions {
	options := remote.Query(ctx, f.namespace)
	options.Params = map[string]string{"path": path.Join("alloc/logs", f.task, name)}
	return options
}

func (f allocFolder) list(ctx context.Context) ([]file, error) {
	ctx, cancel := context.WithTimeout(ctx, remote.RequestTime)
	defer cancel()
	var entries []*nomad.AllocFileInfo
	_, err := f.client.Raw().Query("/v1/client/fs/ls/"+f.alloc, &entries, f.query(ctx, ""))
	if client.KindOf(err) == client.NoFile {
		return nil, nil // no worker has started
	}
	var files []file
	for _, entry := range entries {
		// The task can put anything there, and reading a FIFO would block.
		if strings.HasPrefix(entry.FileMode, "-") {
			files = append(files, file{entry.Name, stamp{entry.Size, entry.ModTime.UnixNano()}})
		}
	}
	return files, remote.NomadError(err, f.namespace, "read-fs")
}

func (f allocFolder) read(ctx context.Context, name string, offset, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, readTime)
	defer cancel()
	options := f.query(ctx, name)
	options.Params["offset"], options.Params["limit"] = strconv.FormatInt(offset, 10), strconv.FormatInt(limit, 10)
	body, err := f.client.Raw().Response("/v1/client/fs/readat/"+f.alloc, options)
	if err != nil {
		return nil, remote.NomadError(err, f.namespace, "read-fs")
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, limit))
}
