package yamldoc

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var durationType = reflect.TypeFor[metav1.Duration]()

// scalar reads text by the type of its field rather than by YAML's guess, so
// quotes never matter and a version such as 1.10 stays as it was typed.
func (d *decoder) scalar(text string, t reflect.Type, at place) json.RawMessage {
	var literal string
	var err error
	switch zero := reflect.Zero(t); {
	case t == durationType:
		literal, err = durationLiteral(text)
	case t.Kind() == reflect.Bool:
		literal, err = boolLiteral(text)
	case zero.CanInt(), zero.CanUint():
		literal, err = integerLiteral(text, zero)
	case zero.CanFloat():
		literal, err = floatLiteral(text)
	default:
		return d.encode(text, at)
	}
	if err != nil {
		d.reject(at, "%v", err)
		return nil
	}
	return json.RawMessage(literal)
}

func durationLiteral(text string) (string, error) {
	duration, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		return "", errors.New("is not a duration; write a number with the unit s, m or h, such as 30s or 8760h (a year)")
	}
	return `"` + duration.String() + `"`, nil
}

func boolLiteral(text string) (string, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "y", "on":
		return "true", nil
	case "false", "no", "n", "off":
		return "false", nil
	}
	return "", errors.New("is not a boolean; write true or false")
}

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

func integerLiteral(text string, zero reflect.Value) (string, error) {
	text = strings.TrimSpace(text)
	if leadingZero.MatchString(text) {
		return "", errors.New("could be octal or decimal; remove the leading zero")
	}
	number, err := strconv.ParseInt(text, 0, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		// Programs that know only floats write 1500.0 or 1e+06.
		if f, floatErr := strconv.ParseFloat(text, 64); floatErr == nil && f == math.Trunc(f) {
			number, err = strconv.ParseInt(strconv.FormatFloat(f, 'f', 0, 64), 10, 64)
		}
	}
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return "", errors.New("is not a whole number; write digits only")
	case zero.CanUint() && number < 0:
		return "", errors.New("is negative; write 0 or more")
	case err != nil, zero.CanInt() && zero.OverflowInt(number), zero.CanUint() && zero.OverflowUint(uint64(number)):
		return "", errors.New("is out of range; write a smaller number")
	}
	return strconv.FormatInt(number, 10), nil
}

func floatLiteral(text string) (string, error) {
	number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return "", errors.New("is not a number; write one such as 0.5")
	}
	return strconv.FormatFloat(number, 'g', -1, 64), nil
}
