// Package segment issues consecutive ids per business tag, from ranges that it
// reserves in a database ahead of need. It uses no clock.
//
// A range is committed before any of its ids is issued, and what is left of it
// is lost when the process ends. So ids have gaps, but never repeat.
package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/shardgene/shardgene/orderno/internal/setup"
)

// The errors of this package wrap one of these, the store's, or the context's.
var (
	// ErrInvalidConfig reports a Config that New cannot accept.
	ErrInvalidConfig = errors.New("segment: invalid config")
	// ErrInvalidTag reports a tag that cannot name a counter.
	ErrInvalidTag = errors.New("segment: invalid tag")
	// ErrSetup reports a store that contradicts the program, or lacks its
	// tables. It is returned at once, since waiting would not help.
	ErrSetup = setup.ErrWrong
	// ErrClosed reports a call after Close.
	ErrClosed = errors.New("segment: counters are closed")
)

const maxTagLength = 128

// Config configures [Counters].
type Config struct {
	Store Store
	// Stripes takes the place of Store: two or more independent databases, of
	// which number i issues the ids equal to i modulo their count. The first
	// use ever needs all of them and fixes the list; after that any one suffices.
	Stripes []Store

	// Step is the step of a new row: the least that is fetched at a time. The
	// default is 100,000.
	Step int64
	// MaxStep caps the step as it follows the rate. The default is 1,000,000,
	// or Step if that is more.
	MaxStep int64
	// PrefetchAt is the share of a range that is used when the next is
	// fetched, above 0 and at most 1. The default is 0.8.
	PrefetchAt float64
	// FailoverSkip is how far a counter jumps when it is seen to go backwards
	// or its database has become another server; in the second case it jumps up
	// to twice as far. The default is 100 × MaxStep.
	FailoverSkip int64
	// StoreTimeout bounds one try on one database. The default is 3 s.
	StoreTimeout time.Duration
	// Logger gets failures, recoveries and skips. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	if c.Store != nil {
		if len(c.Stripes) > 0 {
			return c, fmt.Errorf("%w: both Store and Stripes are set; set one", ErrInvalidConfig)
		}
		c.Stripes = []Store{c.Store}
	}
	c.Stripes = slices.Clone(c.Stripes)
	c.Step = cmp.Or(c.Step, min(100_000, cmp.Or(c.MaxStep, math.MaxInt64)))
	c.MaxStep = cmp.Or(c.MaxStep, max(c.Step, 1_000_000))
	c.PrefetchAt = cmp.Or(c.PrefetchAt, 0.8)
	c.FailoverSkip = cmp.Or(c.FailoverSkip, 100*c.MaxStep)
	c.StoreTimeout = cmp.Or(c.StoreTimeout, 3*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	switch {
	case len(c.Stripes) == 0 || slices.Contains(c.Stripes, nil):
		return c, fmt.Errorf("%w: a store is missing; set Store to sqlstore.New(db)", ErrInvalidConfig)
	case c.Step < 1 || c.Step > c.MaxStep || c.MaxStep > math.MaxInt32:
		return c, fmt.Errorf("%w: Step is %d and MaxStep %d; they need 1 <= Step <= MaxStep <= %d",
			ErrInvalidConfig, c.Step, c.MaxStep, math.MaxInt32)
	case !(c.PrefetchAt > 0 && c.PrefetchAt <= 1):
		return c, fmt.Errorf("%w: PrefetchAt is %v; it must be above 0 and at most 1", ErrInvalidConfig, c.PrefetchAt)
	case c.FailoverSkip < 0 || c.StoreTimeout < 0:
		return c, fmt.Errorf("%w: FailoverSkip and StoreTimeout must not be negative", ErrInvalidConfig)
	}
	return c, nil
}

// Counters holds a counter for each tag. It is safe for concurrent use.
type Counters struct {
	cfg     Config
	stripes *setup.Stripes

	mu     sync.RWMutex
	byTag  map[string]*Counter
	closed bool
}

// New checks the config. The store is first asked when an id is.
func New(cfg Config) (*Counters, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	return &Counters{cfg: cfg, stripes: setup.NewStripes("counters", cfg.Stripes, cfg.StoreTimeout), byTag: map[string]*Counter{}}, nil
}

// Next returns the tag's next id; see [Counter.Next].
func (c *Counters) Next(ctx context.Context, tag string) (int64, error) {
	counter, err := c.Counter(tag)
	if err != nil {
		return 0, err
	}
	return counter.Next(ctx)
}

// Counter returns the tag's handle, which saves looking the tag up for each
// id. A tag has 1 to 128 printable characters, with no space at either end.
func (c *Counters) Counter(tag string) (*Counter, error) {
	c.mu.RLock()
	counter := c.byTag[tag]
	c.mu.RUnlock()
	if counter != nil {
		return counter, nil
	}
	if err := checkTag(tag); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	if c.byTag[tag] == nil {
		c.byTag[tag] = newCounter(c, tag)
	}
	return c.byTag[tag], nil
}

func checkTag(tag string) error {
	var problem string
	switch {
	case tag == "" || utf8.RuneCountInString(tag) > maxTagLength:
		problem = "must have 1 to 128 characters"
	case !utf8.ValidString(tag) || strings.ContainsFunc(tag, unicode.IsControl) || strings.TrimSpace(tag) != tag:
		problem = "must be UTF-8 without control characters, or spaces at its ends"
	case strings.HasPrefix(strings.ToLower(tag), ReservedPrefix):
		problem = "must not start with " + ReservedPrefix
	default:
		return nil
	}
	return fmt.Errorf("%w: %.140q %s", ErrInvalidTag, tag, problem)
}

// Stats returns a snapshot of each counter that has been used, in the order of their tags.
func (c *Counters) Stats() []Stats {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var stats []Stats
	for _, tag := range slices.Sorted(maps.Keys(c.byTag)) {
		stats = append(stats, c.byTag[tag].Stats())
	}
	return stats
}

// Close ends all waits and fetches, within Config.StoreTimeout. Later calls for ids return [ErrClosed].
func (c *Counters) Close() error {
	c.mu.Lock()
	c.closed = true
	var fetches []<-chan struct{}
	for _, counter := range c.byTag {
		fetches = append(fetches, counter.buffer.Close())
	}
	c.mu.Unlock()
	timeout := time.After(c.cfg.StoreTimeout)
	for _, done := range fetches {
		select {
		case <-done:
		case <-timeout:
			return fmt.Errorf("segment: a store call ignores its context: %w", context.DeadlineExceeded)
		}
	}
	return nil
}
