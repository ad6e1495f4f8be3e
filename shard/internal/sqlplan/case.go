package sqlplan

// END may also be a name, so where a CASE ends is not certain. What is certain is that none is open after the last END.

// caseSpan reaches from the first CASE of r to the last END. It is empty if there is no such pair.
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

// outsideCase tells that one of syms may stand outside every CASE, since no keyword of one has come after the latest END.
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

// splitAround is like split, but leaves a range within r undivided.
func (ts tokens) splitAround(r, whole part, separator string) []part {
	before, after := ts.split(part{r.from, whole.from}, separator), ts.split(part{whole.to, r.to}, separator)
	before[len(before)-1].to = after[0].to
	return append(before, after[1:]...)
}
