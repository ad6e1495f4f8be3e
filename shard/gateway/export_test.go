package gateway

import "time"

// Shorten sets the limits that have no key. Call it before Serve.
func (g *Gateway) Shorten(stall, idleInSnapshot, login, grace time.Duration) {
	g.limits.stall, g.limits.idleInSnapshot, g.limits.login, g.limits.grace = stall, idleInSnapshot, login, grace
}

// SetClock replaces the clock of the lockouts.
func (g *Gateway) SetClock(now func() time.Time) { g.logins.now = now }
