package server

import (
	"context"
	"math"
	"net/http"
	"strings"
)

// TinyID's status is 200 even after a failure, which its clients see in the code, or in an empty body.

// TinyID's codes.
const (
	tinyOK          = 200
	tinyWrongToken  = 5
	tinySystemError = 6
)

type tinyAnswer struct {
	Data    []int64 `json:"data"`
	Code    int     `json:"code"`
	Message string  `json:"message"`
}

// drawForTinyID cuts a batch down to the limit, as TinyID does.
func (s *Server) drawForTinyID(ctx context.Context, r *http.Request) ([]int64, error) {
	if r.Form.Get("batchSize") == "" {
		r.Form.Del("batchSize")
	}
	count, err := whole(r.Form, "batchSize", 1, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	return s.draw(ctx, r.Form.Get("bizType"), min(count, largestBatch))
}

func (s *Server) tinyID(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	ids, err := s.drawForTinyID(ctx, r)
	if err == nil {
		writeJSON(w, http.StatusOK, tinyAnswer{Data: ids, Code: tinyOK})
	}
	return err
}

func (s *Server) tinyIDSimple(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	ids, err := s.drawForTinyID(ctx, r)
	if err == nil {
		writeText(w, strings.Join(decimals(ids), ","))
	}
	return err
}

func writeTinyIDError(w http.ResponseWriter, err error) {
	answer := tinyAnswer{Code: tinySystemError, Message: err.Error()}
	if statusOf(err) == http.StatusUnauthorized {
		answer = tinyAnswer{Code: tinyWrongToken, Message: "token is error"}
	}
	writeJSON(w, http.StatusOK, answer)
}

func writeNothing(w http.ResponseWriter, _ error) { writeText(w, "") }
