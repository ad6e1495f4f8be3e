package orderno

import (
	"errors"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/orderno/internal/setup"
)

// The errors of this package wrap one of these, a store's error or the context's.
var (
	// ErrInvalidLayout reports widths or an epoch that cannot make numbers.
	ErrInvalidLayout = errors.New("orderno: invalid layout")
	// ErrInvalidConfig reports a Config that New cannot accept.
	ErrInvalidConfig = errors.New("orderno: invalid config")
	// ErrInvalidNumber reports a value that is not an order number.
	ErrInvalidNumber = errors.New("orderno: invalid number")
	// ErrTypo reports a formatted number whose digits disagree with each other. It matches ErrInvalidNumber too.
	ErrTypo = fmt.Errorf("%w: typing error", ErrInvalidNumber)
	// ErrInvalidFormat reports a Format that cannot be used.
	ErrInvalidFormat = errors.New("orderno: invalid format")
	// ErrInvalidKey reports a key that has no gene.
	ErrInvalidKey = errors.New("orderno: invalid key")
	// ErrOutOfRange reports a time, gene or tag that does not fit its field.
	ErrOutOfRange = errors.New("orderno: out of the layout's range")
	// ErrClock reports an unusable clock; for the local one the error is a
	// [*ClockError]. A later call succeeds once the clock is right.
	ErrClock = errors.New("orderno: unusable clock")
	// ErrNoMachine reports that no machine id can be leased at present.
	ErrNoMachine = errors.New("orderno: no machine id is free")
	// ErrExhausted reports that all reserved numbers are used and no store
	// grants more. A later call succeeds once one does.
	ErrExhausted = errors.New("orderno: out of numbers")
	// ErrSetup reports a store that contradicts the config, or lacks its
	// tables. It is the same as segment.ErrSetup.
	ErrSetup = setup.ErrWrong
	// ErrClosed reports a call after Close.
	ErrClosed = errors.New("orderno: generator is closed")
)

// ClockError tells how wrong the clock is. It matches [ErrClock].
type ClockError struct {
	// Offset is the clock's reading minus what it should read: negative when
	// the clock is behind.
	Offset time.Duration

	cause Reason
}

// Error names the fault, its size and the remedy.
func (e *ClockError) Error() string {
	size := e.Offset.Abs().Round(time.Millisecond)
	var fault string
	switch {
	case e.cause == ReasonClockSteppedBack:
		fault = fmt.Sprintf("it stepped back by %v", size)
	case e.cause == ReasonClockStalled:
		fault = fmt.Sprintf("it has stood still for %v", size)
	case e.Offset < 0:
		fault = fmt.Sprintf("it is %v behind the store's", size)
	default:
		fault = fmt.Sprintf("it is %v ahead of the store's", size)
	}
	return fmt.Sprintf("%v: %s; correct the clock and retry, or set a Fallback", ErrClock, fault)
}

// Unwrap returns [ErrClock].
func (e *ClockError) Unwrap() error { return ErrClock }
