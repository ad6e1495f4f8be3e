package orderno

import "time"

// Between returns the lowest and the highest number that can be dated from the time from up to, but not including, the time to.
// They are the bounds for SQL's BETWEEN. If no number can be, first is above
// last. Both are numbers of the layout, so a [Format] can write them.
//
// A number's date is not always when it was issued. One from the clock is within seconds of that, and one from a segment within a minute.
// While no store answers, dates fall behind by as long as the outage has lasted. Under a very high draw, a segment's run ahead.
// So for an exact report, widen the span and also filter by your own column of times.
func (l Layout) Between(from, to time.Time) (first, last ID, err error) {
	if err := l.Validate(); err != nil {
		return 0, 0, err
	}
	f := l.fields()
	first, last = max(ID(f.time.place(f.firstMilliFrom(from))), 1), ID(f.time.place(f.firstMilliFrom(to))-1)
	if first > last || !from.Before(to) || from.After(l.LastTime()) {
		return 2, 1, nil
	}
	return first, last, nil
}

// firstMilliFrom returns the first of the layout's milliseconds that is not before t, or the one after its last.
// In a number, that one wraps around, and 1 less is the highest number again.
func (f *fields) firstMilliFrom(t time.Time) int64 {
	switch {
	case !t.After(f.timeAt(0)):
		return 0
	case t.After(f.timeAt(f.time.max)):
		return f.time.max + 1
	}
	return t.Add(time.Millisecond-1).UnixMilli() - f.epochMilli
}
