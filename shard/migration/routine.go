package migration

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// The body of a trigger, procedure, function or event contains semicolons. This file finds where such a routine ends.

var (
	delimiter = regexp.MustCompile(`(?i)^[ \t]*DELIMITER[ \t]+(\S+)\s*((--|#).*\s*)?$`)
	// gooseBlock matches StatementBegin and StatementEnd, which goose uses instead of DELIMITER.
	gooseBlock = regexp.MustCompile(`(?i)^[ \t]*--[ \t]*\+goose[ \t]+Statement(Begin|End)`)
	endOfLine  = regexp.MustCompile(`^\s*((--\s|#).*\s*)?$`)
)

// withSemicolons removes the mysql client's DELIMITER lines, and replaces custom delimiters by semicolons. It
// also returns the spans of text that a custom delimiter or a goose block has ended.
func withSemicolons(text string) (_ string, delimited []sqlplan.Span) {
	var kept strings.Builder
	end, start := ";", 0
	for line := range strings.Lines(text) {
		at := strings.LastIndex(line, end)
		switch found, block := delimiter.FindStringSubmatch(line), gooseBlock.FindStringSubmatch(line); {
		case found != nil:
			end, line = found[1], "\n"
		case block != nil && strings.EqualFold(block[1], "Begin"):
		case block != nil:
			delimited = append(delimited, sqlplan.Span{Start: start, End: kept.Len()})
		case at >= 0 && end != ";" && endOfLine.MatchString(line[at+len(end):]):
			line = line[:at] + ";\n"
			delimited = append(delimited, sqlplan.Span{Start: start, End: kept.Len() + len(line)})
		default:
			kept.WriteString(line)
			continue
		}
		kept.WriteString(line)
		start = kept.Len()
	}
	return kept.String(), delimited
}

func (s *statement) definesRoutine() bool {
	for i := 1; i < len(s.words) && s.is(0, "CREATE") && !s.isAny(i, "TABLE", "VIEW", "INDEX"); i++ {
		if s.isAny(i, "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT") {
			return true
		}
	}
	return false
}

// extent returns how many of the pieces between semicolons make up the
// statement that begins with the first. It is 0 if a routine has no end.
func extent(pieces [][]sqlplan.Word, delimited []sqlplan.Span) int {
	first := &statement{words: pieces[0]}
	if !first.definesRoutine() {
		return 1
	}
	at := slices.IndexFunc(delimited, func(s sqlplan.Span) bool { return s.Start <= pieces[0][0].Start && pieces[0][0].Start < s.End })
	open := 0
	for i, piece := range pieces {
		open += (&statement{words: piece}).blocksOpened()
		if (at < 0 && open <= 0) || (at >= 0 && (i+1 == len(pieces) || pieces[i+1][0].Start >= delimited[at].End)) {
			return i + 1
		}
	}
	return 0
}

// blocksOpened returns the number of BEGINs minus the number of ENDs. It skips those words where they name a column.
func (s *statement) blocksOpened() (open int) {
	for i, word := range s.words {
		switch {
		case word.Sym == "BEGIN" && word.Depth == 0 &&
			!s.isAny(i-1, ".", ",", "=", "SELECT", "WHERE", "AND", "OR", "BY") && !s.isAny(i+1, "=", ",", "FROM"):
			open++
		case word.Sym == "END" && (i == 0 || s.is(i-1, "BEGIN")) && !s.isAny(i+1, "IF", "LOOP", "WHILE", "REPEAT", "CASE"):
			open--
		}
	}
	return open
}
