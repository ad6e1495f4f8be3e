package orderno

import (
	"errors"
	"strconv"
	"time"
)

// Mode tells where numbers come from.
type Mode int

const (
	// ModeClock is the usual one: numbers carry the machine id and the clock's time.
	ModeClock Mode = iota
	// ModeReserve counts through the lease without the clock. Timestamps may freeze.
	ModeReserve
	// ModeSegment takes numbers from the fallback's counter.
	ModeSegment
	// ModeStopped has no source of numbers, or is closed.
	ModeStopped
)

// String returns "clock", "reserve", "segment" or "stopped".
func (m Mode) String() string {
	if m < ModeClock || m > ModeStopped {
		return "Mode(" + strconv.Itoa(int(m)) + ")"
	}
	return [...]string{"clock", "reserve", "segment", "stopped"}[m]
}

// Reason tells why a generator is degraded or not on the clock. It is empty when all is well.
type Reason string

// The reasons.
const (
	ReasonClockSteppedBack Reason = "clock stepped back"
	ReasonClockStalled     Reason = "clock stands still"
	ReasonClockStrayed     Reason = "clock strays from the store's"
	ReasonOutOfRange       Reason = "clock is outside the layout's time"
	ReasonStoreClock       Reason = "store's clock leapt"
	ReasonStoreDown        Reason = "store is unreachable"
	ReasonSetup            Reason = "store is set up wrongly"
	ReasonFailover         Reason = "store moved to another server"
	ReasonNoMachine        Reason = "no machine id is free"
	ReasonLeaseRanOut      Reason = "lease was not renewed in time"
	ReasonSegmentsOnly     Reason = "configured for segments alone"
	ReasonClosed           Reason = "closed"
)

// Stats is a snapshot of a generator.
type Stats struct {
	Mode   Mode
	Reason Reason
	// Degraded tells that something needs attention, even if numbers still flow.
	Degraded bool
	// Err joins the errors of the last call to each store.
	Err error

	// Machine is the machine id, or -1 without one.
	Machine int
	// LeaseUntil is the end of the lease, or zero without one.
	LeaseUntil time.Time
	// Renewals counts the times that a lease was taken or renewed.
	Renewals int64
	// ClockOffset is the local clock minus the store's, less the round trip's uncertainty.
	ClockOffset time.Duration

	// Fetches counts the fallback's ranges, and FetchFailures its failed tries.
	Fetches, FetchFailures int64
	// SegmentLeft is the numbers left in the fallback's ranges for the busiest gene.
	SegmentLeft int64
}

func (g *issuer) stats() Stats {
	v := g.chooseSource()
	stats := Stats{Mode: v.spanMode(), Reason: v.reason, Machine: -1, ClockOffset: millis(g.storeClock.offset.Load())}
	if g.renewer == nil || g.renewer.trouble.Load() == nil {
		stats.ClockOffset = millis(g.storeClock.stray(v.now.wall, v.now.before, v.now.after))
	}
	if s := g.span.Load(); s != nil {
		stats.Machine = s.machine
		if g.renewer != nil {
			stats.LeaseUntil = g.fields.timeAt(s.end.Load())
		}
	}
	if v.span == nil || (v.final && v.span.top() >= v.span.end.Load()) {
		stats.Mode = ModeStopped
	}
	if g.renewer != nil {
		stats.Renewals = g.renewer.renewals.Load()
		if t := g.renewer.trouble.Load(); t != nil {
			stats.degrade(t.reason, t.err)
		}
	}
	if g.fallback != nil {
		b := g.fallback.buffer.Stats()
		stats.Fetches, stats.FetchFailures, stats.SegmentLeft = b.Fetches, b.Failures, b.Left
		if err := g.fallback.conflict.Load(); err != nil {
			b.Err = *err
		}
		if v.reason != "" && (b.Err == nil || b.Fresh || (b.Left > 0 && stats.Mode == ModeStopped)) {
			stats.Mode = ModeSegment
		}
		if b.Err != nil {
			stats.degrade(ReasonStoreDown, b.Err)
		}
	}
	if g.closed.Load() {
		stats.Mode, stats.Reason = ModeStopped, ReasonClosed
	}
	stats.Degraded = stats.Reason != "" && stats.Reason != ReasonSegmentsOnly && stats.Reason != ReasonClosed
	return stats
}

func (s *Stats) degrade(reason Reason, err error) {
	if errors.Is(err, ErrSetup) {
		reason = ReasonSetup
	}
	if s.Reason == "" || s.Reason == ReasonSegmentsOnly {
		s.Reason = reason
	}
	s.Err = errors.Join(s.Err, err)
}
