package orderno

// sourceChoice says where numbers should come from, going by one reading of the clock.
type sourceChoice struct {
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

func (g *issuer) chooseSource() sourceChoice {
	// Loaded before the clock is read, or a slow caller would see a step back.
	latestWall := g.latestWall.Load()
	choice := sourceChoice{now: g.clock.read(), span: g.span.Load()}
	choice.reason, choice.offset = g.clockFault(choice.now, latestWall)
	switch {
	case g.cfg.Machine == nil:
		choice.reason = ReasonSegmentsOnly
	case g.renewer != nil:
		g.chooseInLease(&choice)
	case choice.reason != "":
		choice.span = nil
	default:
		choice.span, choice.from = g.fixedSpan(choice.now.wall), raise(&g.latestWall, choice.now.wall)
		choice.through = choice.from
	}
	choice.through = min(choice.through, g.fields.time.max)
	return choice
}

func (g *issuer) clockFault(now reading, latestWall int64) (Reason, int64) {
	if back := latestWall - now.wall; back > g.cfg.MaxStepBack.Milliseconds() {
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

// chooseInLease chooses a place in the leased span. No clock can make that unsafe.
func (g *issuer) chooseInLease(choice *sourceChoice) {
	t := g.renewer.trouble.Load()
	storeReason := ReasonLeaseRanOut
	if t != nil {
		storeReason = t.reason
	}
	switch {
	case choice.span == nil:
		choice.reason = storeReason
		return
	case choice.reason == ReasonOutOfRange, choice.reason == ReasonClockSteppedBack && g.fallback == nil:
		choice.span = nil
		return
	case choice.reason == "":
		choice.from = raise(&g.latestWall, choice.now.wall)
	default:
		choice.from = g.storeClock.estimate(choice.now.after)
	}
	end := choice.span.end.Load()
	reserve := end - g.cfg.Lease.Reserve.Milliseconds()
	if choice.from >= reserve && choice.reason == "" {
		choice.reason = storeReason
	}
	if choice.from >= reserve || (choice.reason != "" && t != nil) {
		choice.from, choice.through = min(choice.from, reserve), end
		choice.span.unbounded.Store(true)
	} else {
		if choice.span.unbounded.Swap(false) {
			choice.span.noteLead(choice.from)
		}
		choice.through = choice.span.front(choice.from) + g.cfg.Lease.Borrow.Milliseconds()
	}
	choice.final = choice.through >= end-1 && t != nil
}
