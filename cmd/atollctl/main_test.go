package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// TestOtherSystems checks types only, and not within other modules' functions: a build for each system would be a cold one.
func TestOtherSystems(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	parse := func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
		file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
		if err == nil && !strings.HasPrefix(name, root+"/") {
			for _, declaration := range file.Decls {
				if function, ok := declaration.(*ast.FuncDecl); ok {
					function.Body = nil
				}
			}
		}
		return file, err
	}
	for _, system := range []string{"darwin", "windows"} {
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedSyntax,
			Env:  append(os.Environ(), "GOOS="+system), ParseFile: parse,
		}, ".")
		if err != nil || len(loaded) != 1 {
			t.Fatalf("%s: %d packages, %v", system, len(loaded), err)
		}
		packages.Visit(loaded, nil, func(p *packages.Package) {
			for _, problem := range p.Errors {
				if strings.HasPrefix(p.PkgPath, "atoll.dev/") || problem.Kind == packages.ListError {
					t.Errorf("%s: %v", system, problem)
				}
			}
		})
	}
}
