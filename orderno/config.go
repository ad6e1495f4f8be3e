package orderno

import (
	"cmp"
	"fmt"
	"time"
)

// MachineSource gives a generator its machine id.
type MachineSource interface {
	// SourceName names the kind of source in logs.
	SourceName() string
}

// Fixed is a machine id that you assign: no two running generators may have
// the same one. It needs no store, and so trusts that the clock has not gone
// back across a restart.
type Fixed int

// SourceName returns "fixed".
func (Fixed) SourceName() string { return "fixed" }

// Config configures a [Generator].
type Config struct {
	Layout Layout
	// Machine is the source of the machine id.
	Machine MachineSource
	// Datacenter fills the layout's datacenter bits.
	Datacenter int
	// Now replaces the wall clock. It must be safe for concurrent use.
	Now func() time.Time

	// MaxStepBack is the largest step back of the clock that is absorbed.
	// The default is 1 s.
	MaxStepBack time.Duration
	// ClockTolerance is how long the clock may stand still. The default is 5 s.
	ClockTolerance time.Duration
}

func (c Config) withDefaults() Config {
	c.Layout = c.Layout.withWidths()
	c.MaxStepBack = cmp.Or(c.MaxStepBack, time.Second)
	c.ClockTolerance = cmp.Or(c.ClockTolerance, 5*time.Second)
	return c
}

func (c Config) validate() error {
	if err := c.Layout.Validate(); err != nil {
		return err
	}
	room := c.Layout.Capacity()
	if c.Datacenter < 0 || c.Datacenter >= room.Datacenters {
		return invalidConfig("Datacenter is %d; the layout's %d datacenter bits allow 0 to %d",
			c.Datacenter, c.Layout.DatacenterBits, room.Datacenters-1)
	}
	if c.MaxStepBack < 0 || c.ClockTolerance < 0 {
		return invalidConfig("MaxStepBack and ClockTolerance must not be negative")
	}
	id, ok := c.Machine.(Fixed)
	if !ok {
		return invalidConfig("Machine is not set; use Fixed(n)")
	}
	if id < 0 || int(id) >= room.Machines {
		return invalidConfig("Machine is Fixed(%d); the layout allows 0 to %d, and keeps %d for segment numbers",
			id, room.Machines-1, room.Machines)
	}
	return nil
}

func invalidConfig(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidConfig, fmt.Sprintf(format, args...))
}
