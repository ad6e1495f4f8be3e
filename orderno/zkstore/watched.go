package zkstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/shardgene/shardgene/internal/history"
)

// watched is the store as a cluster sees it.
type watched struct{ *Store }

// get returns a node's data, and its version as swap takes it.
func (s *Store) get(name string) (data []byte, version int64, changed time.Time, err error) {
	data, stat, err := s.conn.Get(s.root + name)
	if errors.Is(err, zk.ErrNoNode) {
		return nil, 0, changed, nil
	} else if err != nil {
		return nil, 0, changed, err
	}
	return data, int64(stat.Version) + 1, time.UnixMilli(stat.Mtime), nil
}

// where changes with a restore, which ends the sessions that began after its backup.
func (s *Store) where() string { return fmt.Sprint("session ", s.conn.SessionID()) }

// restoredAt returns when a cluster last found that the store had lost grants, or zero.
func (s *Store) restoredAt(ctx context.Context) (time.Time, error) {
	if _, err := history.LinkOf(s).Confirm(ctx, s.where()); err != nil {
		return time.Time{}, err
	}
	_, _, changed, err := s.get("/restored")
	return changed, err
}

func (w watched) Read(ctx context.Context) (history.Page, error) {
	return await(ctx, func() (page history.Page, err error) {
		now, err := w.now()
		if err != nil {
			return page, err
		}
		page.Now, page.Where, page.Identity = now.UnixMilli(), w.where(), fmt.Sprintf("zookeeper %p%s", w.conn, w.root)
		data, version, _, err := w.get("/history")
		page.Version = version
		return page, errors.Join(err, page.Decode(data))
	})
}

func (w watched) Swap(ctx context.Context, seen history.Page, record history.Record) (bool, error) {
	return await(ctx, func() (bool, error) { return w.swap(w.root+"/history", record.Encode(), seen.Version) })
}

// skipped returns the At of the last loss that was skipped, and its node's version.
func (w watched) skipped() (at, version int64, err error) {
	data, version, _, err := w.get("/restored")
	at, _ = strconv.ParseInt(string(data), 10, 64) // it stays 0 without the node
	return at, version, err
}

func (w watched) Progress(ctx context.Context) (history.Counters, int64, error) {
	skipped, err := await(ctx, func() (int64, error) {
		at, _, err := w.skipped()
		return at, err
	})
	return history.Counters{}, skipped, err
}

func (w watched) SkipAhead(ctx context.Context, loss history.Loss) error {
	_, err := await(ctx, func() (bool, error) {
		at, version, err := w.skipped()
		if err != nil || at >= loss.At {
			return false, err
		}
		return w.swap(w.root+"/restored", strconv.AppendInt(nil, loss.At, 10), version) // or else another has just done it
	})
	return err
}
