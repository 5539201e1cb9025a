package figures

import (
	"encoding/xml"
	"strings"
	"testing"
)

func savedTables(t *testing.T) []*Table {
	t.Helper()
	table, dir := Table{Title: "At rest"}, t.TempDir()
	memory, calls := Figure{Name: "Memory <all>", Unit: "MiB", Charted: true}, Figure{Name: "Calls", Unit: "per minute"}
	for _, value := range []float64{900, 200, 400} {
		table.Add(memory, Baseline, value)
		table.Add(memory, "atoll", 100)
	}
	table.Add(calls, "atoll", 1.234)
	if err := table.Save(dir); err != nil {
		t.Fatal(err)
	}
	tables, err := Load(dir)
	if err != nil || len(tables) != 1 {
		t.Fatalf("%d tables, %v", len(tables), err)
	}
	return tables
}

func TestMarkdownDividesMedians(t *testing.T) {
	const want = `| At rest | baseline | atoll |
|---|---|---|
| Memory <all>, MiB | 400 (200–900) | 100 **0.25** |
| Calls, per minute |  | 1.23 |
`
	if got := savedTables(t)[0].Markdown(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestChartDrawsToScale(t *testing.T) {
	chart := Chart(savedTables(t))
	var svg struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart), &svg); err != nil {
		t.Fatal(err)
	}
	// The ground, the legend and one bar of a quarter.
	if len(svg.Rects) != 3 || svg.Rects[2].Width != "117" || strings.Contains(chart, "Calls") {
		t.Errorf("the chart is\n%s", chart)
	}
}

func TestQuantile(t *testing.T) {
	var values []float64
	for i := 1000; i > 0; i-- {
		values = append(values, float64(i))
	}
	if p99, top := Quantile(values, 0.99), Quantile(values, 1); p99 != 991 || top != 1000 {
		t.Errorf("p99 is %v, and the top %v", p99, top)
	}
}
