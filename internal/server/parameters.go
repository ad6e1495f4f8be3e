package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// readParameters puts those of the query, and of a body that is a form or a JSON object, into r.Form.
func readParameters(w http.ResponseWriter, r *http.Request) error {
	var kind string
	if r.ContentLength != 0 {
		r.Body = http.MaxBytesReader(w, r.Body, largestRequest)
		kind, _, _ = mime.ParseMediaType(r.Header.Get("Content-Type"))
	}
	err := r.ParseForm()
	switch {
	case err != nil || r.ContentLength == 0:
	case kind == "application/json":
		err = addJSON(r.Body, r.Form)
	case kind == "multipart/form-data":
		err = r.ParseMultipartForm(largestRequest)
	default:
		// ParseForm has read the body, if it could.
		if rest, _ := io.ReadAll(r.Body); len(rest) > 0 {
			return failure(http.StatusUnsupportedMediaType,
				`the body is not understood; POST it as a form, or with "Content-Type: application/json"`)
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return failure(http.StatusRequestEntityTooLarge,
			fmt.Sprintf("the body is larger than %d bytes; send only the route's parameters", largestRequest))
	}
	if _, own := errors.AsType[*statusError](err); own {
		return err
	}
	if err != nil {
		return badRequest("the parameters cannot be read; send them URL-encoded, or as one JSON object of strings and whole numbers")
	}
	return nil
}

// addJSON reads token by token, since a map would hide a name that is given twice.
func addJSON(body io.Reader, form url.Values) error {
	tokens := json.NewDecoder(body)
	tokens.UseNumber()
	if open, err := tokens.Token(); open != json.Delim('{') {
		return cmp.Or(err, errors.ErrUnsupported)
	}
	for tokens.More() {
		name, nameErr := tokens.Token()
		value, err := tokens.Token()
		switch value := value.(type) {
		case string:
			form.Add(fmt.Sprint(name), value)
		case json.Number:
			if n, _ := value.Float64(); math.Abs(n) >= 1<<53 {
				return badRequest("a JSON number of 2^53 or more may have been rounded, and would then have another gene; send it as a string")
			}
			form.Add(fmt.Sprint(name), value.String())
		case nil:
		default:
			err = errors.ErrUnsupported
		}
		if err := cmp.Or(nameErr, err); err != nil {
			return err
		}
	}
	_, err := tokens.Token()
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
