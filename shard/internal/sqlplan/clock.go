package sqlplan

import (
	"strconv"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Each database would read its own clock for NOW(). So in a statement that spans databases, such calls are
// replaced by one fixed time.

// clockRead is a place where a statement reads the clock.
type clockRead struct {
	Span
	dialect.ClockReading
}

// noteClockReads finds NOW() and similar functions, and SQLite's 'now'.
func (p *parser) noteClockReads() {
	for i, t := range p.tokens {
		reading, bare, known := p.Dialect.ClockFunction(t.sym)
		call := part{i, i + 1}
		switch {
		case !known || p.is(i-1, "AS"):
			continue
		case p.is(i+1, "("):
			call.to = p.after(i + 1)
		case !bare:
			continue
		}
		arguments := part{min(i+2, call.to), call.to - 1}
		switch {
		case reading.Form == dialect.TimeValue:
			p.noteTimeValue(arguments, reading)
		case arguments.empty():
			p.plan.clockReads = append(p.plan.clockReads, clockRead{p.span(call), reading})
		case reading.Form != dialect.UnixTime && p.value(arguments).Kind == Integer:
			if reading.Digits, _ = strconv.Atoi(p.value(arguments).Text); reading.Digits >= 0 && reading.Digits <= 6 {
				p.plan.clockReads = append(p.plan.clockReads, clockRead{p.span(call), reading})
			}
		}
	}
}

// noteTimeValue reads the arguments of one of SQLite's date functions. Without arguments, they default to 'now'.
func (p *parser) noteTimeValue(arguments part, reading dialect.ClockReading) {
	if arguments.empty() {
		at := p.at(arguments.to).Start
		p.plan.clockReads = append(p.plan.clockReads, clockRead{Span{at, at}, reading})
	}
	for _, argument := range p.split(arguments, ",") {
		if v := p.value(argument); v.Kind == String && dialect.Fold(v.Text) == "now" {
			p.plan.clockReads = append(p.plan.clockReads, clockRead{p.span(argument), reading})
		}
	}
}

// ReadsClock reports whether the statement calls NOW() or the like.
func (p *Plan) ReadsClock() bool { return p.clockReads != nil }

// At returns the plan of the statement with each such call replaced by the given time. The plan is not
// cached, since its text never recurs.
func (c *Cache) At(plan *Plan, moment dialect.Moment) *Plan {
	var replacements []replacement
	for _, read := range plan.clockReads {
		replacements = append(replacements, replace(read.Span, " "+c.analyzer.Dialect.ClockLiteral(moment, read.ClockReading)+" "))
	}
	return c.analyzer.Plan(plan.restate(replacements, nil).SQL)
}
