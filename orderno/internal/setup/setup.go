// Package setup checks a program's set-up against what its stores have recorded.
package setup

import (
	"context"
	"errors"
	"fmt"
)

// ErrWrong marks a failure that no retry can cure.
var ErrWrong = errors.New("wrong store set-up")

// Recorder keeps facts that are written once.
type Recorder interface {
	Record(ctx context.Context, key, value string) (string, error)
}

// Wrong returns an error that matches ErrWrong.
func Wrong(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrWrong, fmt.Sprintf(format, args...))
}

// Agree records value, and fails with the remedy if another was recorded first.
func Agree(ctx context.Context, store Recorder, key, value, remedy string) error {
	recorded, err := store.Record(ctx, key, value)
	if err == nil && recorded != value {
		return Wrong("the store's record %q is %q, but this program brings %q; %s", key, recorded, value, remedy)
	}
	return err
}
