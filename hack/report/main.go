// Command report turns the figures that the benchmarks left in a directory into report.md and chart.svg there.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"atoll.dev/atoll/test/figures"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: report DIRECTORY")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(dir string) error {
	tables, err := figures.Load(dir)
	if err != nil {
		return err
	}
	var report string
	for _, table := range tables {
		report += table.Markdown() + "\n"
	}
	fmt.Print("\n", report)
	if chart := figures.Chart(tables); chart != "" {
		err = os.WriteFile(filepath.Join(dir, "chart.svg"), []byte(chart), 0o644)
	}
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "report.md"), []byte(report), 0o644))
}
