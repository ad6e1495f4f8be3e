package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// readParameters puts those of the query, and of a body that is a form or a JSON object, into r.Form.
func readParameters(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength != 0 {
		r.Body = http.MaxBytesReader(w, r.Body, largestRequest)
	}
	err := r.ParseForm()
	if err == nil && r.ContentLength != 0 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
		err = addJSON(r.Body, r.Form)
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return failure(http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes; send only the route's parameters", largestRequest))
	}
	if err != nil {
		return badRequest("the parameters cannot be read; send them URL-encoded, or as one JSON object of strings and whole numbers")
	}
	return nil
}

func addJSON(body io.Reader, form url.Values) error {
	text, err := io.ReadAll(body)
	var fields map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(text, &fields)
	}
	for name, raw := range fields {
		// A number keeps its digits, which a float64 would not.
		value := string(raw)
		if strings.Trim(value, "-0123456789") != "" {
			err = errors.Join(err, json.Unmarshal(raw, &value))
		}
		if string(raw) != "null" {
			form.Add(name, value)
		}
	}
	return err
}

// only refuses a parameter that the route does not know or gets twice, since the caller has then meant something else.
func only(form url.Values, known ...string) error {
	for name, values := range form {
		switch {
		case name != "token" && !slices.Contains(known, name):
			// The name is not shown: a JSON body that was sent as a form is one name, token and all.
			return badRequest("a parameter is not known; use " + strings.Join(known, ", ") + `, and send JSON with "Content-Type: application/json"`)
		case len(values) > 1:
			return badRequest(name + " is given twice; give it once")
		}
	}
	return nil
}

// whole reads a parameter that is least, unless it is given.
func whole(form url.Values, name string, least, most int) (int, error) {
	if !form.Has(name) {
		return least, nil
	}
	n, err := strconv.Atoi(form.Get(name))
	if err != nil || n < least || n > most {
		return 0, badRequest(fmt.Sprintf("%s is %.40q; give a whole number from %d to %d", name, form.Get(name), least, most))
	}
	return n, nil
}
