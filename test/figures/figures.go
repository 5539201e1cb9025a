// Package figures collects what the benchmarks measure, and writes the report.
package figures

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Baseline is the subject that the others of a table are divided by.
const Baseline = "baseline"

// Figure is something that is measured.
type Figure struct {
	Name string
	Unit string
	// Charted figures have a bar for each subject's ratio to the baseline.
	Charted bool
}

// Sample is one measurement.
type Sample struct {
	Figure  Figure
	Subject string
	Value   float64
}

// Table holds the samples of one benchmark. Its rows and columns are in the order of their first samples.
type Table struct {
	Title   string
	Samples []Sample

	mu sync.Mutex
}

// Add may be called from several goroutines.
func (t *Table) Add(figure Figure, subject string, value float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Samples = append(t.Samples, Sample{figure, subject, value})
}

// Values returns the samples of one cell, in ascending order.
func (t *Table) Values(figure Figure, subject string) []float64 {
	var values []float64
	for _, s := range t.Samples {
		if s.Figure == figure && s.Subject == subject {
			values = append(values, s.Value)
		}
	}
	slices.Sort(values)
	return values
}

// Quantile returns the value that the share q of the values does not exceed. The median of an even number is the upper one.
func Quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[min(int(q*float64(len(sorted))), len(sorted)-1)]
}

// ratio divides a subject's median by the baseline's, if both have one.
func (t *Table) ratio(figure Figure, subject string) (float64, bool) {
	own, base := t.Values(figure, subject), t.Values(figure, Baseline)
	if subject == Baseline || len(own) == 0 || len(base) == 0 || Quantile(base, 0.5) == 0 {
		return 0, false
	}
	return Quantile(own, 0.5) / Quantile(base, 0.5), true
}

func (t *Table) axes() (rows []Figure, columns []string) {
	for _, s := range t.Samples {
		if !slices.Contains(rows, s.Figure) {
			rows = append(rows, s.Figure)
		}
		if !slices.Contains(columns, s.Subject) {
			columns = append(columns, s.Subject)
		}
	}
	return rows, columns
}

// Save replaces the table of this title in dir.
func (t *Table) Save(dir string) error {
	data, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, strings.ReplaceAll(strings.ToLower(t.Title), " ", "-")+".json"), data, 0o644)
}

// Load reads all tables in dir.
func Load(dir string) ([]*Table, error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil {
		return nil, err
	}
	var tables []*Table
	for _, file := range files {
		table := new(Table)
		data, err := os.ReadFile(file)
		if err == nil {
			err = json.Unmarshal(data, table)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		tables = append(tables, table)
	}
	return tables, nil
}
