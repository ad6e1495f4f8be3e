package merge

import (
	"bytes"
	"database/sql/driver"
	"errors"
	"math/big"
)

// add sums two shards' totals, and keeps the type that the driver gave them.
func add(a, b driver.Value) (driver.Value, error) {
	if a == nil {
		return b, nil
	}
	if b == nil {
		return a, nil
	}
	x, errA := readNumber(a)
	y, errB := readNumber(b)
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}
	if x.class != number || y.class != number {
		return nil, errors.New("a sum is infinite")
	}
	sum := new(big.Rat).Add(x.rat(), y.rat())
	switch {
	case is[float64](a) || is[float64](b):
		f, _ := sum.Float64()
		return f, nil
	case is[[]byte](a) || is[[]byte](b):
		return []byte(sum.FloatString(max(scale(a), scale(b)))), nil
	case !sum.Num().IsInt64():
		return nil, errors.New("a sum overflows 64 bits")
	}
	return sum.Num().Int64(), nil
}

func is[T float64 | []byte](v driver.Value) bool {
	_, ok := v.(T)
	return ok
}

// scale counts a DECIMAL's digits after the point.
func scale(v driver.Value) int {
	digits, _ := v.([]byte)
	_, fraction, _ := bytes.Cut(digits, []byte("."))
	return len(fraction)
}
