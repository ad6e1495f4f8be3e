package migration

import (
	"regexp"
	"strings"
)

// This file finds the "down" parts of a script, which undo it.

var (
	// The marks of goose, sql-migrate, dbmate, MyBatis, Play and tern.
	toolUp   = regexp.MustCompile(`(?im)^[ \t]*(--|#)[ \t-]*(\+goose|\+migrate|migrate:|!)[ \t]*ups?\b`)
	toolDown = regexp.MustCompile(
		`(?i)^[ \t]*(--|#)[ \t-]*((\+goose|\+migrate|migrate:|!)[ \t]*downs?\b|//[ \t]*@undo\b|create above / drop below)`)
	// "Up" or "Down" alone in a comment line, with any punctuation around it.
	plainUp   = regexp.MustCompile(`(?im)^[ \t]*(--|#|/\*)[[:punct:] \t]*up([ \t]+migration)?[[:punct:] \t\r]*$`)
	plainDown = regexp.MustCompile(`(?i)^[ \t]*(--|#|/\*)[[:punct:] \t]*down([ \t]+migration)?[[:punct:]\s]*$`)
	// recipe matches a heading whose statements are commented out: a /* that stays open, or comment lines that end
	// in a semicolon. Such a heading only documents how to undo the script.
	recipe = regexp.MustCompile(`^[ \t]*(/\*[^/\n]*\n|.*\n(\s*(--|#).*\n)*?\s*(--|#).*;[ \t]*(\n|$))`)
	// doubtfulDown matches a comment that may begin a down part, or may just be a remark.
	doubtfulDown = regexp.MustCompile(`(?i)^[ \t]*(--|#|/\*)[[:punct:] \t]*(down|undo|roll ?back|revert)\b`)
)

const longestRecipe = 4096

func hasUpMark(text string) bool { return toolUp.MatchString(text) || plainUp.MatchString(text) }

// withoutUndoParts blanks out the down parts, so that lines keep their numbers, and reports whether it found any. If
// the script has a tool's own marks, plain comments are ignored. doubts lists the lines that match doubtfulDown.
func withoutUndoParts(text string) (_ string, found bool, doubts []int) {
	var kept strings.Builder
	plain, undoes, number := !toolUp.MatchString(text), false, 0
	for line := range strings.Lines(text) {
		number++
		begins := toolDown.MatchString(line) ||
			(plain && plainDown.MatchString(line) && !recipe.MatchString(text[:min(len(text), longestRecipe)]))
		text = text[len(line):]
		undoes = begins || (undoes && !toolUp.MatchString(line) && (!plain || !plainUp.MatchString(line)))
		switch found = found || undoes; {
		case undoes:
			line = "\n"
		case plain && doubtfulDown.MatchString(line):
			doubts = append(doubts, number)
		}
		kept.WriteString(line)
	}
	return kept.String(), found, doubts
}
