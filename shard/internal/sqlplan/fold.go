package sqlplan

import "strings"

// GORM writes a long list as IN (?,?,?,...), and a batch as the same row over and over. The lexer folds each
// such run into its first member and a count, so that a long run costs almost nothing to analyse.

// LongList is the length from which a list is folded, and divided among the shards.
const LongList = 32

// param is the offset of a placeholder in the SQL, and the index of its argument.
type param struct{ at, arg int }

func (l *lexer) placeholder() {
	t, length := token{kind: placeholder, link: l.args}, 1
	if ts, last := l.tokens, len(l.tokens)-1; ts.is(last, "(") && ts.is(last-1, "IN") {
		repeats, end := l.repeats(l.at+1, "?")
		if repeats+1 >= LongList && strings.HasPrefix(l.sql[end:], ")") {
			t.repeats, length = repeats, end-l.at
		}
	}
	l.params = append(l.params, param{l.at, l.args})
	l.args += 1 + t.repeats
	l.emit(t, length)
}

// repeats counts the consecutive copies of "," + text that start at the offset from, and returns where they end.
func (l *lexer) repeats(from int, text string) (n, end int) {
	unit := "," + text
	if strings.HasPrefix(l.sql[from:], ", ") {
		unit = ", " + text
	}
	end = from
	for strings.HasPrefix(l.sql[end:], unit) {
		// Double the step, so that a few long comparisons replace many short ones.
		step := unit
		for strings.HasPrefix(l.sql[end+len(step):], step) {
			step = l.sql[end : end+2*len(step)]
		}
		n, end = n+len(step)/len(unit), end+len(step)
	}
	return n, end
}

// foldRows is called after a parenthesis is closed at the top level. If that ends a row
// of an INSERT, with nothing in it but plain values, it skips the identical rows that follow.
func (l *lexer) foldRows(opener int) {
	ts := l.tokens
	first := ts.is(opener-1, "VALUES", "VALUE") && ts.is(opener-2, ")") && l.lastRowEnd == 0
	next := ts.is(opener-1, ",") && l.lastRowEnd == opener-1
	if !ts.is(0, "INSERT", "REPLACE") || (!first && !next) {
		return
	}
	l.lastRowEnd = len(ts)
	args := 0
	for _, t := range ts[opener+1 : len(ts)-1] {
		switch {
		case t.kind == placeholder:
			args++
		case t.kind != integerLiteral && t.sym != "," && t.sym != "NULL" && t.sym != "DEFAULT":
			return
		}
	}
	repeats, end := l.repeats(l.at, l.sql[ts[opener].Start:l.at])
	ts[opener].repeats, ts[len(ts)-1].End = repeats, end
	l.args, l.at = l.args+repeats*args, end
}
