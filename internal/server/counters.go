package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/shardgene/shardgene/orderno/segment"
)

// mostCounters bounds those that requests can create, since each takes memory, a row and a series of metrics.
const mostCounters = 1000

// knownCounters are those that a request may draw on.
type knownCounters struct {
	mu    sync.RWMutex
	byTag map[string]*segment.Counter
}

func (k *knownCounters) get(tag string) *segment.Counter {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.byTag[tag]
}

func (k *knownCounters) put(tag string, counter *segment.Counter) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byTag == nil {
		k.byTag = map[string]*segment.Counter{}
	}
	k.byTag[tag] = counter
}

// counter asks the stores about a new tag. The library would create its row, and a mistyped tag would then count from 1.
func (s *Server) counter(ctx context.Context, tag string) (*segment.Counter, error) {
	if counter := s.known.get(tag); counter != nil {
		return counter, nil
	}
	if s.Counters == nil {
		return nil, failure(http.StatusNotFound, "the config has no store for counters; add stores.sql")
	}
	switch tags, err := s.listTags(ctx); {
	case slices.Contains(tags, tag):
	case err != nil:
		return nil, err
	case !s.CreateCounters:
		return nil, failure(http.StatusNotFound,
			fmt.Sprintf("there is no counter %.140q; make it with shardgene segment skip --create, or serve with --create-counters", tag))
	case max(len(tags), len(s.Counters.Stats())) >= mostCounters:
		return nil, failure(http.StatusForbidden,
			fmt.Sprintf("there are %d counters, and requests may create no more; use shardgene segment skip --create", mostCounters))
	}
	counter, err := s.Counters.Counter(tag)
	if err == nil {
		s.known.put(tag, counter)
	}
	return counter, err
}

// listTags asks for one request at a time, so that a client with a wrong tag leaves connections for the lease.
func (s *Server) listTags(ctx context.Context) ([]string, error) {
	select {
	case s.listing <- struct{}{}:
		defer func() { <-s.listing }()
		return s.Tags(ctx)
	case <-ctx.Done():
		return nil, fmt.Errorf("asking the stores for their counters: %w", ctx.Err())
	}
}

func (s *Server) draw(ctx context.Context, tag string, count int) ([]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	counter, err := s.counter(ctx, tag)
	ids := make([]int64, count)
	for i := 0; i < count && err == nil; i++ {
		ids[i], err = counter.Next(ctx)
	}
	return ids, err
}

func decimals(ids []int64) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.FormatInt(id, 10)
	}
	return texts
}
