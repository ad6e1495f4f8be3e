package sqlplan

// END may also be a column name, so the end of a CASE cannot be found for certain. But no
// CASE is open after the last END.

// caseSpan returns the range from the first CASE of r to the last END. It is empty if there is no such pair.
func (ts tokens) caseSpan(r part) part {
	first := ts.find(r, "CASE")
	span := part{first, first}
	for i := first; i < r.to; i = ts.after(i) {
		if ts.is(i, "END") {
			span.to = i + 1
		}
	}
	return span
}

// outsideCase reports whether one of syms may be outside every CASE: no CASE, WHEN, THEN or ELSE has come
// since the latest END.
func (ts tokens) outsideCase(r part, syms ...string) bool {
	inside := false
	for i := r.from; i < r.to; i = ts.after(i) {
		switch {
		case ts.is(i, "CASE", "WHEN", "THEN", "ELSE"):
			inside = true
		case ts.is(i, "END"):
			inside = false
		case !inside && ts.is(i, syms...):
			return true
		}
	}
	return false
}

// splitAround is like split, but does not split inside whole, which is a range within r.
func (ts tokens) splitAround(r, whole part, separator string) []part {
	before, after := ts.split(part{r.from, whole.from}, separator), ts.split(part{whole.to, r.to}, separator)
	before[len(before)-1].to = after[0].to
	return append(before, after[1:]...)
}
