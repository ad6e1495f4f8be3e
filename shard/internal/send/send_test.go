package send_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A path that sent a statement without the guard would be right until a gene moves, so no other test need notice it.
func TestOnlyTheGuardLeadsToSend(t *testing.T) {
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	callers := map[string][]string{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		var function string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				function = node.Name.Name
			case *ast.SelectorExpr:
				callers[node.Sel.Name] = append(callers[node.Sel.Name], function)
			case *ast.CallExpr:
				if called, ok := node.Fun.(*ast.Ident); ok {
					callers[called.Name] = append(callers[called.Name], function)
				}
			}
		}
	}
	seen := map[string]bool{}
	var unguarded func(name string) []string
	unguarded = func(name string) (entries []string) {
		// A finish reads fetched rows, and no sharded table.
		if name == "guarded" || name == "searchLeg" || name == "finishOn" || seen[name] {
			return nil
		}
		seen[name] = true
		if len(callers[name]) == 0 || name == "Send" {
			return []string{name}
		}
		for _, caller := range callers[name] {
			entries = append(entries, unguarded(caller)...)
		}
		return entries
	}
	require.Equal(t, []string{"sendAtMoment", "sendAtMoment"}, callers["send"])
	require.Equal(t, []string{"guarded"}, callers["sendAtMoment"])
	for _, method := range []string{"ExecContext", "QueryContext", "QueryRowContext"} {
		require.Empty(t, unguarded(method), method)
	}
}
