// Package callsite finds the place in the application from which GORM was called.
//
// A call site is a line together with its nearest callers. Two callers of one paging helper are then two
// sites, although the helper's line and perhaps even its SQL are the same.
package callsite

import (
	"fmt"
	"iter"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// maxCallers is enough to get through a helper or two, a transaction's closure and a service, to the handler.
const maxCallers = 5

const runsCallbacks = "gorm.io/gorm.(*processor).Execute"

// Site is a line of the application, with its nearest callers. It can be a map key.
type Site struct {
	File string
	Line int
	// Callers lists them nearest first, as in "orders.go:41 < routes.go:17". Files outside File's folder have
	// their full path.
	Callers string
}

func (s Site) String() string {
	if s.Callers == "" {
		return fmt.Sprintf("%s:%d", s.File, s.Line)
	}
	return fmt.Sprintf("%s:%d (from %s)", s.File, s.Line, s.Callers)
}

// OfStatement returns the application's call site. Call it from a GORM callback. Other plugins' callbacks are
// skipped.
func OfStatement() Site { return above(runsCallbacks) }

// OfUse returns the place where the application called db.Use. Call it during that call.
func OfUse() Site { return above("gorm.io/gorm.(*DB).Use") }

// Within reports whether the call stack has a function whose full name starts with one of the prefixes.
func Within(prefixes ...string) bool {
	for frame := range frames() {
		if isOneOf(frame, prefixes) {
			return true
		}
	}
	return false
}

// Sender returns the function that called GORM for the current statement, and that function's caller. Call it
// from a GORM callback.
func Sender() (function, caller string) {
	passed := false
	for frame := range frames() {
		switch {
		case function != "":
			return function, frame.Function
		case !passed:
			passed = frame.Function == runsCallbacks
		case !strings.HasPrefix(frame.Function, "gorm.io/gorm.(*DB)."):
			function = frame.Function
		}
	}
	return function, ""
}

// Goroutine returns a unique name for the calling goroutine.
func Goroutine() string {
	var trace [40]byte
	name, _, _ := strings.Cut(string(trace[:runtime.Stack(trace[:], false)]), " [")
	return name
}

func isOneOf(frame runtime.Frame, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) })
}

func frames() iter.Seq[runtime.Frame] {
	return func(yield func(runtime.Frame) bool) {
		var pcs [128]uintptr
		all := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
		for more := true; more; {
			var frame runtime.Frame
			if frame, more = all.Next(); !yield(frame) {
				return
			}
		}
	}
}

func above(function string) Site {
	plugin, _, _ := strings.Cut(reflect.TypeFor[Site]().PkgPath(), "/internal/")
	others := []string{"gorm.io/", plugin + ".", plugin + "/internal/models.",
		plugin + "/internal/dryrun.", "runtime.", "testing.", "reflect.", "net/http."}
	site, passed := Site{File: "unknown"}, false
	var callers []string
	for frame := range frames() {
		switch {
		case !passed:
			passed = frame.Function == function
		case isOneOf(frame, others):
		case site.Line == 0:
			site.File, site.Line = frame.File, frame.Line
		case len(callers) < maxCallers:
			callers = append(callers, fmt.Sprintf("%s:%d", strings.TrimPrefix(frame.File, path.Dir(site.File)+"/"), frame.Line))
		}
	}
	site.Callers = strings.Join(callers, " < ")
	return site
}
