package orderno

import (
	"errors"
	"fmt"
	"time"
)

// The errors of this package wrap one of these, or the context's error.
var (
	// ErrInvalidLayout reports widths or an epoch that cannot make numbers.
	ErrInvalidLayout = errors.New("orderno: invalid layout")
	// ErrInvalidConfig reports a Config that New cannot accept.
	ErrInvalidConfig = errors.New("orderno: invalid config")
	// ErrInvalidNumber reports a value that is not an order number.
	ErrInvalidNumber = errors.New("orderno: invalid number")
	// ErrInvalidKey reports a key that has no gene.
	ErrInvalidKey = errors.New("orderno: invalid key")
	// ErrOutOfRange reports a time, gene or tag that does not fit its field.
	ErrOutOfRange = errors.New("orderno: out of the layout's range")
	// ErrClock reports an unusable clock. The error is a [*ClockError], and a
	// later call succeeds once the clock is right.
	ErrClock = errors.New("orderno: unusable clock")
	// ErrClosed reports a call after Close.
	ErrClosed = errors.New("orderno: generator is closed")
)

// ClockError tells how wrong the clock is. It matches [ErrClock].
type ClockError struct {
	// Offset is the clock's reading minus what it should read: negative when
	// the clock is behind.
	Offset time.Duration

	cause reason
}

// Error names the fault, its size and the remedy.
func (e *ClockError) Error() string {
	size := e.Offset.Abs().Round(time.Millisecond)
	var fault string
	switch {
	case e.cause == clockSteppedBack:
		fault = fmt.Sprintf("it stepped back by %v", size)
	case e.cause == clockStalled:
		fault = fmt.Sprintf("it has stood still for %v", size)
	case e.Offset < 0:
		fault = fmt.Sprintf("it is %v behind the store's", size)
	default:
		fault = fmt.Sprintf("it is %v ahead of the store's", size)
	}
	return fmt.Sprintf("%v: %s; correct the clock and retry", ErrClock, fault)
}

// Unwrap returns [ErrClock].
func (e *ClockError) Unwrap() error { return ErrClock }
