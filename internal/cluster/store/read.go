package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/rendezvous"
	"nomad-driver-elastic/internal/core/run"
)

const (
	// watchTime bounds a blocking query, and so how long a dead connection goes unnoticed.
	watchTime = rendezvous.NoticeTime - requestTime
	// requestTime covers an election, through which Consul holds requests for 7 s.
	requestTime = 10 * time.Second
	// Beyond fewPages, one request for all pages is cheaper than one for each.
	fewPages = 4
)

type decodedRun struct {
	data  []byte
	index uint64
	run   *run.Run
	pages []string
}

type decodedMember struct {
	data   []byte
	member *run.Member
	err    error
}

// blocking returns the options of a query that waits for an index beyond after, unless that is 0.
func blocking(ctx context.Context, after uint64) (*consul.QueryOptions, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, watchTime+requestTime)
	options := query(ctx)
	options.WaitIndex, options.WaitTime = after, watchTime
	return options, cancel
}

// ReadAll reads every key of the job at one instant. With an index from an earlier ReadAll, it
// first waits up to half a minute for a change. The snapshot must not be changed.
func (j *Job) ReadAll(ctx context.Context, after uint64) (*run.Snapshot, uint64, error) {
	options, cancel := blocking(ctx, after)
	defer cancel()
	pairs, meta, err := j.client.KV().List(j.dir, options)
	if err != nil {
		return nil, 0, j.explain(err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	snapshot := &run.Snapshot{Full: true, NP: map[string]run.Text{}}
	pages := map[string][]byte{}
	members := make(map[string]decodedMember, len(pairs))
	var record *consul.KVPair
	for _, pair := range pairs {
		name := strings.TrimPrefix(pair.Key, j.dir)
		if id, ok := strings.CutPrefix(name, membersDir); ok && id != "" {
			members[id] = j.addMember(snapshot, id, pair)
		} else if page, ok := strings.CutPrefix(name, seatsDir); ok {
			pages[page] = pair.Value
		} else if name == runKey {
			record = pair
		} else if name == serviceKey {
			snapshot.Service = claimedName(pair)
		} else if strings.HasPrefix(name, run.MainNPKey) {
			snapshot.NP[name] = run.Text{Value: string(pair.Value), Index: pair.ModifyIndex}
		}
	}
	j.members = members
	slices.SortFunc(snapshot.Members, func(a, b run.Entry) int { return strings.Compare(a.ID, b.ID) })
	j.addRun(snapshot, record, pages)
	return snapshot, meta.LastIndex, nil
}

func (j *Job) addMember(snapshot *run.Snapshot, id string, pair *consul.KVPair) decodedMember {
	decoded, cached := j.members[id]
	if !cached || !bytes.Equal(decoded.data, pair.Value) {
		decoded.data = pair.Value
		decoded.member, decoded.err = decodeMember(id, pair.Value)
	}
	if decoded.err != nil {
		snapshot.Unreadable = append(snapshot.Unreadable, fmt.Sprintf("%.80q: %v", membersDir+id, decoded.err))
	} else {
		snapshot.Members = append(snapshot.Members, run.Entry{Member: decoded.member, Index: pair.ModifyIndex, Held: pair.Session != ""})
	}
	return decoded
}

// ReadRun is ReadAll for the run record alone. Its index is good only for another ReadRun.
func (j *Job) ReadRun(ctx context.Context, after uint64) (*run.Snapshot, uint64, error) {
	options, cancel := blocking(ctx, after)
	defer cancel()
	pair, meta, err := j.client.KV().Get(j.dir+runKey, options)
	if err != nil {
		return nil, 0, j.explain(err)
	}
	snapshot := &run.Snapshot{}
	j.mu.Lock()
	missing := j.addRun(snapshot, pair, nil)
	j.mu.Unlock()
	if len(missing) == 0 {
		return snapshot, meta.LastIndex, nil
	}
	pages, err := j.fetchPages(options.Context(), missing)
	if err != nil {
		return nil, 0, j.explain(err)
	}
	j.mu.Lock()
	missing = j.addRun(snapshot, pair, pages)
	j.mu.Unlock()
	if len(missing) > 0 {
		// A later generation may have replaced the pages meanwhile. Only a read of all keys can tell.
		snapshot, _, err = j.ReadAll(ctx, 0)
	}
	return snapshot, meta.LastIndex, err
}

func (j *Job) fetchPages(ctx context.Context, names []string) (map[string][]byte, error) {
	if len(names) > fewPages {
		names = []string{""}
	}
	pages := map[string][]byte{}
	for _, name := range names {
		pairs, _, err := j.client.KV().List(j.dir+seatsDir+name, query(ctx))
		if err != nil {
			return nil, err
		}
		for _, pair := range pairs {
			pages[strings.TrimPrefix(pair.Key, j.dir+seatsDir)] = pair.Value
		}
	}
	return pages, nil
}

// addRun puts the run record into a snapshot, and returns the pages that it lacked for that.
func (j *Job) addRun(snapshot *run.Snapshot, pair *consul.KVPair, pages map[string][]byte) (missing []string) {
	if pair == nil {
		j.run = decodedRun{}
		return nil
	}
	snapshot.Index, snapshot.Held, snapshot.Damaged = pair.ModifyIndex, pair.Session != "", ""
	if j.run.run == nil || !bytes.Equal(j.run.data, pair.Value) {
		value, err := decodeRun(pair.Value)
		if err == nil && len(value.Pages) > 0 {
			value.Generation.Seats, missing, err = j.assemble(value.Pages, pages)
		}
		if err == nil {
			err = value.Check()
		}
		if err != nil {
			j.run = decodedRun{}
			snapshot.Damaged, snapshot.Newer = err.Error(), errors.Is(err, format.ErrNewer)
			return missing
		}
		j.run = decodedRun{data: pair.Value, run: value.Run, pages: value.Pages}
	}
	j.run.index, snapshot.Run = pair.ModifyIndex, j.run.run
	return nil
}

func (j *Job) assemble(names []string, fetched map[string][]byte) (seats []run.Seat, missing []string, err error) {
	if j.run.run != nil && slices.Equal(names, j.run.pages) {
		return j.run.run.Generation.Seats, nil, nil
	}
	pages := make(map[string][]run.Seat, len(names))
	total := 0
	for _, name := range names {
		page, cached := j.pages[name]
		if !cached {
			var pageErr error
			if page, pageErr = decodePage(name, fetched[name]); pageErr != nil {
				missing, err = append(missing, name), pageErr
				continue
			}
		}
		pages[name], total = page, total+len(page)
	}
	j.pages = pages
	if total > run.MaxMembers {
		return nil, nil, fmt.Errorf("it has %d members", total)
	}
	if err != nil {
		return nil, missing, err
	}
	seats = make([]run.Seat, 0, total)
	for _, name := range names {
		seats = append(seats, pages[name]...)
		// Sharing the memory keeps one copy of the generation, not two.
		pages[name] = seats[len(seats)-len(pages[name]):]
	}
	return seats, nil, nil
}
