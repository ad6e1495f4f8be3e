package sqlplan

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Memory is something that a connection remembers from one statement to the next.
type Memory int

// The kinds of memory.
const (
	// Variable is a user variable, such as @n.
	Variable Memory = iota
	// InsertID is LAST_INSERT_ID(), or SQLite's last_insert_rowid().
	InsertID
	// LastStatement is ROW_COUNT() and the warnings, which every statement replaces.
	LastStatement
	// LastRead is FOUND_ROWS().
	LastRead
	// LastWrite is SQLite's changes().
	LastWrite
	// Counters are what all statements add to, such as SHOW STATUS.
	Counters
)

// Recall is a place where a statement reads a connection's memory.
type Recall struct {
	Memory Memory
	// Name is the lower-case variable with its "@", or else names what is read, for messages.
	Name string
}

// Reach says which connections a Session statement should apply to, outside a transaction.
type Reach int

// The reaches.
const (
	// HomeAlone means that the statement changes no result on a shard, as with SET GLOBAL.
	HomeAlone Reach = iota
	// Everywhere means that the setting changes results, as the time zone does.
	Everywhere
	// OneConnection means that the statement works only if the next one gets the same connection, as with BEGIN.
	OneConnection
)

// State is how a statement reads or changes the state of its connection.
type State struct {
	Recalls []Recall
	// Assigns lists the user variables that it may set.
	Assigns []string
	// Conditional is true if an assignment in the statement may not be evaluated.
	Conditional bool
	// Inserts is true for an INSERT. AlwaysSetsInsertID is true if it sets the last insert id even when its
	// rows have explicit ids.
	Inserts, AlwaysSetsInsertID bool
	// SetsInsertID marks any other way to change the InsertID.
	SetsInsertID bool
	// Lenient is true for an INSERT or UPDATE with IGNORE, which skips rows or truncates values instead of failing.
	Lenient bool
	// UsesDefault marks the keyword DEFAULT.
	UsesDefault bool
	// NamedLock is true for GET_LOCK and related functions, and AsksID for CONNECTION_ID().
	NamedLock, AsksID bool
	// AsksServer is true for a system variable, or a system table such as those of information_schema.
	AsksServer bool
	// Calls marks a call of what may be a stored function, and so may write.
	Calls bool
	// Commits marks a statement that ends an open transaction by committing it, as MySQL's DDL does.
	Commits bool
	Reach   Reach
}

// Reads reports whether the statement reads any of the memories.
func (s *State) Reads(memories ...Memory) bool {
	return slices.ContainsFunc(s.Recalls, func(r Recall) bool { return slices.Contains(memories, r.Memory) })
}

func (s *State) recall(memory Memory, name string) {
	s.Recalls = append(s.Recalls, Recall{memory, name})
}

// noteState fills in Plan.State. It scans all tokens, even if the statement is not understood.
func (p *parser) noteState() {
	state := &p.plan.State
	// assignedAt is where each variable's first assignment in the statement is complete.
	assignedAt, inIntoList := map[string]int{}, false
	for i, t := range p.tokens {
		switch {
		case t.kind == variable:
			name := p.variableAt(i)
			switch end, assigned := assignedAt[name]; {
			case strings.HasPrefix(name, "@@"):
				state.noteSystemVariable(name)
			case inIntoList || p.assignsAt(i):
				if !assigned {
					assignedAt[name], state.Assigns = p.endOfExpression(i), append(state.Assigns, name)
				}
			case !assigned || i < end:
				state.recall(Variable, name)
			}
			if p.is(0, "CALL") {
				state.Assigns = append(state.Assigns, name) // it may be an OUT parameter
			}
		case t.isName() && p.is(i+1, "("):
			state.noteCall(dialect.Fold(t.text), !p.is(i+2, ")"))
			state.Calls = state.Calls || p.is(i-1, ".") // only a stored function is qualified by a database
		case t.isName() && p.is(i+1, "."):
			state.AsksServer = state.AsksServer ||
				slices.Contains([]string{"information_schema", "performance_schema", "mysql", "sys"}, dialect.Fold(t.text))
		}
		state.Conditional, state.UsesDefault = state.Conditional || p.maySkipAt(i), state.UsesDefault || t.sym == "DEFAULT"
		// The list after INTO has commas and variables, whose names may be quoted as in @`n`.
		quotedName := p.at(i-1).kind == variable && t.kind != word
		inIntoList = t.sym == "INTO" || (inIntoList && (t.sym == "," || t.kind == variable || quotedName))
	}
}

// maySkipAt reports whether the token can keep an expression from being evaluated.
func (p *parser) maySkipAt(i int) bool {
	chooses := p.is(i+1, "(") && slices.Contains([]string{"if", "ifnull", "coalesce", "elt"}, p.folded(i))
	return chooses || p.is(i, "WHERE", "HAVING", "LIMIT", "CASE", "AND", "OR", "||")
}

// variableAt returns the lower-case name of the variable at i, which may be quoted as in @`n`.
func (p *parser) variableAt(i int) string {
	t, next := p.tokens[i], p.at(i+1)
	if t.End-t.Start == 1 && next.Start == t.End {
		return "@" + dialect.Fold(next.text)
	}
	return dialect.Fold(p.plan.Text(t.Span))
}

func (p *parser) assignsAt(i int) bool {
	operator := i + 1
	if p.at(operator).kind != symbol {
		operator++ // past a quoted name
	}
	listed := p.is(0, "SET", "GET") && (p.is(i-1, "SET", ",", "DIAGNOSTICS") || p.is(i-2, "CONDITION"))
	return p.is(operator, ":=") || (listed && p.is(operator, "="))
}

func (p *parser) endOfExpression(i int) int {
	const furthest = 256 // keeps the time linear; beyond it, later reads count as recalls
	for steps := 0; i < len(p.tokens) && !p.is(i, ",", ")", "FROM", "WHERE"); i, steps = p.after(i), steps+1 {
		if steps == furthest {
			return len(p.tokens)
		}
	}
	return i
}

func (s *State) noteSystemVariable(name string) {
	s.AsksServer = true
	switch name[strings.LastIndexAny(name, "@.")+1:] {
	case "identity", "last_insert_id":
		s.recall(InsertID, name)
	case "warning_count", "error_count":
		s.recall(LastStatement, name)
	}
}

func (s *State) noteCall(name string, arguments bool) {
	switch shown := strings.ToUpper(name) + "()"; name {
	case "last_insert_id", "last_insert_rowid":
		if arguments {
			s.SetsInsertID = true
		} else {
			s.recall(InsertID, shown)
		}
	case "row_count":
		s.recall(LastStatement, shown)
	case "found_rows":
		s.recall(LastRead, shown)
	case "changes":
		if !arguments { // with them, it is a table and its columns
			s.recall(LastWrite, shown)
		}
	case "total_changes":
		s.recall(Counters, shown)
	case "connection_id":
		s.AsksID = true
	case "get_lock", "release_lock", "release_all_locks", "is_free_lock", "is_used_lock":
		s.NamedLock = true
	default:
		s.Calls = s.Calls || !BuiltIn(name)
	}
}

var stateInText = regexp.MustCompile(`(?i)(?:^|[^\w@.'"])(@@?[\w.$]+)|\b(\w+)\s*\(\s*(\))?`)

// guessState is noteState for text that cannot be tokenized. It assumes that each variable is both read and set.
func guessState(sql string) (s State) {
	for _, match := range stateInText.FindAllStringSubmatch(sql, -1) {
		switch name := dialect.Fold(match[1]); {
		case strings.HasPrefix(name, "@@"):
			s.noteSystemVariable(name)
		case name != "":
			s.recall(Variable, name)
			s.Assigns = append(s.Assigns, name)
		default:
			s.noteCall(dialect.Fold(match[2]), match[3] == "")
		}
	}
	s.Inserts = strings.Contains(dialect.Fold(sql), "insert") || strings.Contains(dialect.Fold(sql), "replace")
	s.Lenient = true
	return s
}
