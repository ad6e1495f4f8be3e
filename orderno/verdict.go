package orderno

// verdict says where numbers should come from, judged by one reading of the clock.
type verdict struct {
	now reading
	// reason tells why the clock is not followed. The fallback is then preferred.
	reason Reason
	offset int64
	// span is nil if it cannot be used. Otherwise numbers are taken from its
	// milliseconds from..through, and final tells that waiting brings no more.
	span          *span
	from, through int64
	final         bool
}

func (g *Generator) judge() verdict {
	// Loaded before the clock is read, or a slow caller would see a step back.
	high := g.high.Load()
	v := verdict{now: g.clock.read(), span: g.span.Load()}
	v.reason, v.offset = g.clockFault(v.now, high)
	switch {
	case g.cfg.Machine == nil:
		v.reason = ReasonSegmentsOnly
	case g.keeper != nil:
		g.judgeLease(&v)
	case v.reason != "":
		v.span = nil
	default:
		v.span, v.from = g.fixedSpan(v.now.wall), raise(&g.high, v.now.wall)
		v.through = v.from
	}
	v.through = min(v.through, g.fields.time.max)
	return v
}

func (g *Generator) clockFault(now reading, high int64) (Reason, int64) {
	if back := high - now.wall; back > g.cfg.MaxStepBack.Milliseconds() {
		return ReasonClockSteppedBack, -back
	}
	if now.wall == g.stalledAt.Load() {
		return ReasonClockStalled, (g.stalledSince.Load() - int64(now.after)) / 1e6
	}
	if stray := g.storeClock.stray(now.wall, now.before, now.after); !g.storeClock.tolerates(stray) {
		return ReasonClockStrayed, stray
	}
	if now.wall < 0 || now.wall > g.fields.time.max {
		return ReasonOutOfRange, 0
	}
	return "", 0
}

// judgeLease chooses a place in the leased span. No clock can make that unsafe.
func (g *Generator) judgeLease(v *verdict) {
	t := g.keeper.trouble.Load()
	storeReason := ReasonLeaseRanOut
	if t != nil {
		storeReason = t.reason
	}
	switch {
	case v.span == nil:
		v.reason = storeReason
		return
	case v.reason == ReasonOutOfRange, v.reason == ReasonClockSteppedBack && g.fallback == nil:
		v.span = nil
		return
	case v.reason == "":
		v.from = raise(&g.high, v.now.wall)
	default:
		v.from = g.storeClock.estimate(v.now.after)
	}
	end := v.span.end.Load()
	reserve := end - g.cfg.Lease.Reserve.Milliseconds()
	if v.from >= reserve && v.reason == "" {
		v.reason = storeReason
	}
	if v.from >= reserve || (v.reason != "" && t != nil) {
		v.from, v.through = min(v.from, reserve), end
		v.span.unbounded.Store(true)
	} else {
		if v.span.unbounded.Swap(false) {
			v.span.noteLead(v.from)
		}
		v.through = v.span.front(v.from) + g.cfg.Lease.Borrow.Milliseconds()
	}
	v.final = v.through >= end-1 && t != nil
}
