// Steps is the check of "make lint" that refuses steps put in order by errors.Join, cmp.Or or a list of errors.
//
// Go evaluates every argument of a call, so in
//
//	errors.Join(saveCopy(dir), os.RemoveAll(dir))
//
// the directory is removed even if the copy has failed. Write one step, then one check. Where the steps do not
// depend on each other, give each a statement of its own, and join their errors afterwards.
//
// A call may follow an error where it is plainly a clean-up: if it is Close, if it is deferred, or if the error
// before it is known not to be nil.
package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/singlechecker"
	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

func main() { singlechecker.Main(newAnalyzer()) }

func newAnalyzer() *analysis.Analyzer {
	return &analysis.Analyzer{
		Name: "steps",
		Doc:  "report steps that run although the one before them has failed",
		Run: func(pass *analysis.Pass) (any, error) { // the signature is package analysis's
			checker{pass}.run()
			return nil, nil
		},
	}
}

type checker struct{ *analysis.Pass }

func (c checker) run() {
	for at := range inspector.New(c.Files).Root().Preorder((*ast.CallExpr)(nil), (*ast.CompositeLit)(nil)) {
		list := c.errorList(at.Node())
		if len(list) < 2 {
			continue
		}
		var later []*ast.CallExpr
		for _, item := range list[1:] {
			later = append(later, c.steps(item)...)
		}
		if len(later) == 0 || len(later) == 1 && c.cleansUp(at, list[0]) {
			continue
		}
		c.Reportf(later[0].Pos(), "%s runs even if what comes before it has failed; write one step, then one check",
			types.ExprString(later[0].Fun))
	}
}

// errorList returns the errors that a node evaluates together, if it does.
func (c checker) errorList(node ast.Node) []ast.Expr {
	switch n := node.(type) {
	case *ast.CompositeLit:
		if isErrorSlice(c.TypesInfo.TypeOf(n)) {
			return n.Elts
		}
	case *ast.CallExpr:
		switch name := c.callee(n); {
		case name == "errors.Join", name == "cmp.Or" && isError(c.TypesInfo.TypeOf(n)):
			return n.Args
		case name == "append" && isErrorSlice(c.TypesInfo.TypeOf(n)):
			return n.Args[1:]
		}
	}
	return nil
}

// steps returns the calls in an expression that do something which can fail.
func (c checker) steps(e ast.Expr) (found []*ast.CallExpr) {
	ast.Inspect(e, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncLit:
			return false
		case *ast.CallExpr:
			if isError(c.TypesInfo.TypeOf(n)) && !c.harmless(n) {
				found = append(found, n)
			}
		}
		return true
	})
	return found
}

// harmless reports whether a call only makes, wraps or fetches an error, or closes something.
func (c checker) harmless(call *ast.CallExpr) bool {
	if method, ok := call.Fun.(*ast.SelectorExpr); ok && len(call.Args) == 0 {
		return method.Sel.Name == "Close" || method.Sel.Name == "Err"
	}
	wraps := slices.ContainsFunc(call.Args, func(arg ast.Expr) bool {
		t := c.TypesInfo.TypeOf(arg)
		return isError(t) || isErrorSlice(t)
	})
	return wraps || c.makesError(call) || c.callee(call) == "context.Cause"
}

func (c checker) makesError(e ast.Expr) bool {
	call, ok := e.(*ast.CallExpr)
	return ok && slices.Contains([]string{
		"errors.New",
		"fmt.Errorf",
		"google.golang.org/grpc/status.Error",
		"google.golang.org/grpc/status.Errorf",
	}, c.callee(call))
}

// cleansUp reports whether a list is deferred, or begins with an error that is known not to be nil.
func (c checker) cleansUp(at inspector.Cursor, first ast.Expr) bool {
	if len(c.steps(first)) > 0 {
		return false
	}
	if c.makesError(first) {
		return true
	}
	for outer := range at.Enclosing((*ast.DeferStmt)(nil), (*ast.IfStmt)(nil)) {
		branch, isIf := outer.Node().(*ast.IfStmt)
		if !isIf {
			return true
		}
		test, ok := branch.Cond.(*ast.BinaryExpr)
		inBody := branch.Body.Pos() <= first.Pos() && first.End() <= branch.Body.End()
		if ok && inBody && test.Op == token.NEQ && c.TypesInfo.Types[test.Y].IsNil() && c.mentions(first, test.X) {
			return true
		}
	}
	return false
}

// mentions reports whether e uses the variable that name stands for.
func (c checker) mentions(e, name ast.Expr) bool {
	variable, ok := name.(*ast.Ident)
	if !ok {
		return false
	}
	for node := range ast.Preorder(e) {
		if use, ok := node.(*ast.Ident); ok && c.TypesInfo.ObjectOf(use) == c.TypesInfo.ObjectOf(variable) {
			return true
		}
	}
	return false
}

func (c checker) callee(call *ast.CallExpr) string {
	switch f := typeutil.Callee(c.TypesInfo, call).(type) {
	case *types.Func:
		return f.FullName()
	case *types.Builtin:
		return f.Name()
	}
	return ""
}

func isError(t types.Type) bool {
	return t != nil && types.Identical(t, types.Universe.Lookup("error").Type())
}

func isErrorSlice(t types.Type) bool {
	slice, ok := t.(*types.Slice)
	return ok && isError(slice.Elem())
}
