// Package reference derives the manual's reference pages and the JSON Schemas from the code. Only tests import it.
//
// A field's meaning is the first paragraph of its doc comment, or else of its type's. Its values are those of its tag
// "enum", or else the constants of its type. A comment that starts with "has no effect" or "is refused" marks it so.
package reference

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"
	"strings"
)

// comments is what the source of one package says and reflection cannot.
type comments struct {
	// meanings is keyed by "Type" and "Type.Field".
	meanings map[string]string
	// constants lists the values of each string type, without the refused ones.
	constants map[string][]string
}

func readComments(dir string) (comments, error) {
	c := comments{meanings: map[string]string{}, constants: map[string][]string{}}
	names, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return c, err
	}
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return c, err
		}
		for _, declaration := range file.Decls {
			if group, ok := declaration.(*ast.GenDecl); ok {
				c.add(group)
			}
		}
	}
	return c, nil
}

func (c comments) add(group *ast.GenDecl) {
	for _, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			c.addType(spec, group.Doc)
		case *ast.ValueSpec:
			c.addConstant(spec)
		}
	}
}

func (c comments) addType(spec *ast.TypeSpec, doc *ast.CommentGroup) {
	c.meanings[spec.Name.Name] = meaning(spec.Name.Name, doc)
	section, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	for _, field := range section.Fields.List {
		names := field.Names
		if embedded, ok := field.Type.(*ast.Ident); ok && len(names) == 0 {
			names = []*ast.Ident{embedded}
		}
		for _, name := range names {
			c.meanings[spec.Name.Name+"."+name.Name] = meaning(name.Name, field.Doc)
		}
	}
}

func (c comments) addConstant(spec *ast.ValueSpec) {
	typ, named := spec.Type.(*ast.Ident)
	if !named || len(spec.Values) != 1 || strings.HasPrefix(meaning(spec.Names[0].Name, spec.Doc), refused) {
		return
	}
	if literal, ok := spec.Values[0].(*ast.BasicLit); ok {
		if value, err := strconv.Unquote(literal.Value); err == nil {
			c.constants[typ.Name] = append(c.constants[typ.Name], value)
		}
	}
}

// meaning turns "Port is the port." into "The port.". It is empty for a comment that is not about name.
func meaning(name string, doc *ast.CommentGroup) string {
	paragraph, _, _ := strings.Cut(doc.Text(), "\n\n")
	text, ok := strings.CutPrefix(strings.Join(strings.Fields(paragraph), " "), name+" ")
	if !ok {
		return ""
	}
	return sentence(strings.TrimPrefix(strings.TrimPrefix(text, "is "), "are "))
}

func sentence(text string) string {
	return strings.ToUpper(text[:1]) + strings.TrimSuffix(text[1:], ".") + "."
}
