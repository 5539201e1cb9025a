package figures

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Markdown has in each cell the median, the range if the samples differ, and in bold the ratio to the baseline.
func (t *Table) Markdown() string {
	rows, columns := t.axes()
	var text strings.Builder
	fmt.Fprintf(&text, "| %s | %s |\n|%s\n", t.Title, strings.Join(columns, " | "), strings.Repeat("---|", len(columns)+1))
	for _, figure := range rows {
		fmt.Fprintf(&text, "| %s, %s |", figure.Name, figure.Unit)
		for _, subject := range columns {
			fmt.Fprintf(&text, " %s |", t.cell(figure, subject))
		}
		text.WriteByte('\n')
	}
	return text.String()
}

func (t *Table) cell(figure Figure, subject string) string {
	values := t.Values(figure, subject)
	if len(values) == 0 {
		return ""
	}
	text := number(Quantile(values, 0.5))
	if low, high := number(values[0]), number(values[len(values)-1]); low != high {
		text += " (" + low + "–" + high + ")"
	}
	if ratio, ok := t.ratio(figure, subject); ok {
		text += fmt.Sprintf(" **%.2f**", ratio)
	}
	return text
}

// number keeps three digits, or all that stand before the point.
func number(value float64) string {
	decimals := 2
	if size := math.Abs(value); size >= 100 || value == math.Trunc(value) {
		decimals = 0
	} else if size >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
