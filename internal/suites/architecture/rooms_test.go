package architecture

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/shardgene/shardgene/"

// section returns the rows of the first table under a heading of the page, without its header.
func section(t *testing.T, heading string) (rows [][]string) {
	page, err := os.ReadFile("../../../docs/contribute/architecture.md")
	require.NoError(t, err)
	_, text, found := strings.Cut(string(page), "# "+heading+"\n")
	require.True(t, found, heading)
	for line := range strings.Lines(regexp.MustCompile(`(?m)(^\|.*\n)+`).FindString(text)) {
		rows = append(rows, strings.Split(strings.Trim(line, "| \n"), " | "))
	}
	require.Greater(t, len(rows), 2, heading)
	return rows[2:]
}

// floors gives each package its row in the page's table, counted from the top.
func floors(t *testing.T) map[string]int {
	floorOf := map[string]int{}
	for floor, row := range section(t, "The packages") {
		for _, name := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(row[0], -1) {
			floorOf[name[1]] = floor
		}
	}
	return floorOf
}

// goPackage is what go list says of one.
type goPackage struct {
	ImportPath, Name, Dir, Export string
	GoFiles, Imports, Deps        []string
}

// packages returns package shard and those under it, and the file of compiled types for each import path.
func packages(t *testing.T) (ours []goPackage, exports map[string]string) {
	listing, err := exec.Command("go", "list", "-deps", "-export", "-json", "../../../shard/...").Output()
	require.NoError(t, err)
	exports = map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var p goPackage
		require.NoError(t, decoder.Decode(&p))
		if exports[p.ImportPath] = p.Export; strings.HasPrefix(p.ImportPath, module+"shard") && p.Name != "fixture" {
			ours = append(ours, p)
		}
	}
	return ours, exports
}

func TestAPackageImportsOnlyThoseBelowIt(t *testing.T) {
	floorOf := floors(t)
	ours, _ := packages(t)
	require.Len(t, floorOf, len(ours), "the page lists each package once")
	for _, p := range ours {
		require.Contains(t, floorOf, p.Name)
		for _, imported := range p.Imports {
			if strings.HasPrefix(imported, module+"shard") {
				assert.Less(t, floorOf[p.Name], floorOf[path.Base(imported)], "%s imports %s", p.Name, imported)
			}
		}
	}
}

// The linter sees only direct imports.
func TestTheEngineLinksNoORM(t *testing.T) {
	ours, _ := packages(t)
	engine := ours[slices.IndexFunc(ours, func(p goPackage) bool { return p.Name == "engine" })]
	require.Contains(t, engine.Deps, "database/sql")
	require.NotContains(t, fmt.Sprint(engine.Deps), "gorm")
}

func TestNoOtherPackageChangesARoute(t *testing.T) {
	ours, exports := packages(t)
	files := token.NewFileSet()
	checker := types.Config{Importer: importer.ForCompiler(files, "gc",
		func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	changers := map[string][]string{}
	for _, p := range ours {
		var parsed []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, 0)
			require.NoError(t, err)
			parsed = append(parsed, file)
		}
		info := &types.Info{Selections: map[*ast.SelectorExpr]*types.Selection{}}
		_, err := checker.Check(p.ImportPath, files, parsed, info)
		require.NoError(t, err)
		for _, file := range parsed {
			for node := range ast.Preorder(file) {
				if assignment, ok := node.(*ast.AssignStmt); ok &&
					slices.ContainsFunc(assignment.Lhs, func(e ast.Expr) bool { return inRoute(info, e) }) {
					changers[p.Name] = append(changers[p.Name], files.Position(node.Pos()).String())
				}
			}
		}
	}
	require.NotEmpty(t, changers["route"], "the search finds an assignment")
	delete(changers, "route")
	require.Empty(t, changers)
}

// inRoute reports whether the expression reaches a field of a route or a leg through a pointer or a slice, and so not in a copy.
func inRoute(info *types.Info, e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.IndexExpr:
		return inRoute(info, e.X)
	case *ast.SelectorExpr:
		field := info.Selections[e]
		if field == nil {
			return false
		}
		_, inSlice := e.X.(*ast.IndexExpr)
		pkg := field.Obj().Pkg()
		for _, name := range []string{"Route", "Destination", "Leg"} {
			if pkg.Name() == "route" && (field.Indirect() || inSlice) {
				fields, _ := pkg.Scope().Lookup(name).Type().Underlying().(*types.Struct)
				if slices.ContainsFunc(slices.Collect(fields.Fields()), func(v *types.Var) bool { return v == field.Obj() }) {
					return true
				}
			}
		}
		return inRoute(info, e.X)
	}
	return false
}
