package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/metrics"
)

type Order struct {
	OrderNo    orderno.ID `json:"order_no" gorm:"primaryKey"`
	UserID     int64      `json:"user_id" gorm:"index"`
	MerchantID int64      `json:"merchant_id" gorm:"index"`
	CreatedAt  time.Time  `json:"created_at"`
	Items      []Item     `json:"items" gorm:"foreignKey:OrderNo;references:OrderNo"`
}

type Item struct {
	ID       orderno.ID `json:"-"`
	OrderNo  orderno.ID `json:"-" gorm:"index"`
	Name     string     `json:"name" gorm:"size:100"`
	Quantity int        `json:"quantity"`
}

// Page holds orders, newest first. Next is the "before" of the following page.
type Page struct {
	Orders []Order    `json:"orders"`
	Next   orderno.ID `json:"next,omitzero"`
}

var errBadRequest = errors.New("bad request")

func routes(app *config.App) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(metrics.Config{Generator: app.Generator, Counters: app.Counters, Cluster: app.Cluster}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("POST /orders", handle(app.DB, http.StatusCreated, create))
	mux.Handle("GET /orders/{number}", handle(app.DB, http.StatusOK, get))
	mux.Handle("GET /users/{id}/orders", handle(app.DB, http.StatusOK, func(db *gorm.DB, r *http.Request) (Page, error) {
		return page(db, r, "user_id = ?") // one shard
	}))
	mux.Handle("GET /merchants/{id}/orders", handle(app.DB, http.StatusOK, func(db *gorm.DB, r *http.Request) (Page, error) {
		return page(db.WithContext(shard.Scatter(db.Statement.Context)), r, "merchant_id = ?") // all shards
	}))
	return http.MaxBytesHandler(mux, 64<<10)
}

func create(db *gorm.DB, r *http.Request) (Order, error) {
	var sent Order
	if err := json.NewDecoder(r.Body).Decode(&sent); err != nil {
		return Order{}, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	valid := sent.UserID > 0 && sent.MerchantID > 0 && len(sent.Items) > 0
	for _, item := range sent.Items {
		valid = valid && item.Quantity > 0 && item.Name != "" && utf8.RuneCountInString(item.Name) <= 100
	}
	if !valid {
		return Order{},
			fmt.Errorf("%w: an order needs a user_id, a merchant_id, and items with a quantity and a name of up to 100 characters", errBadRequest)
	}
	order := Order{UserID: sent.UserID, MerchantID: sent.MerchantID, Items: sent.Items} // a client never chooses the number
	err := db.Create(&order).Error
	return order, err
}

func get(db *gorm.DB, r *http.Request) (order Order, err error) {
	id, err := orderno.Parse(r.PathValue("number"))
	if err == nil {
		err = db.Preload("Items").First(&order, "order_no = ?", id).Error
	}
	return order, err
}

func page(db *gorm.DB, r *http.Request, condition string) (p Page, err error) {
	owner, ownerErr := strconv.ParseInt(r.PathValue("id"), 10, 64)
	limit, limitErr := strconv.Atoi(cmp.Or(r.FormValue("limit"), "20"))
	if ownerErr != nil || limitErr != nil || limit < 1 || limit > 100 {
		return p, fmt.Errorf("%w: the id must be an integer, and limit 1 to 100", errBadRequest)
	}
	before := orderno.ID(math.MaxInt64)
	if text := r.FormValue("before"); text != "" {
		if before, err = orderno.Parse(text); err != nil {
			return p, err
		}
	}
	err = db.Preload("Items").Where(condition, owner).Where("order_no < ?", before).Order("order_no DESC").Limit(limit).Find(&p.Orders).Error
	if len(p.Orders) == limit {
		p.Next = p.Orders[limit-1].OrderNo
	}
	return p, err
}

func handle[T any](db *gorm.DB, success int, do func(*gorm.DB, *http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
		defer cancel()
		result, err := do(db.WithContext(ctx), r)
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(success)
			_ = json.NewEncoder(w).Encode(result) // fails only if the client has gone
		case errors.Is(err, errBadRequest) || errors.Is(err, orderno.ErrInvalidNumber):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, gorm.ErrRecordNotFound):
			http.Error(w, "no such order", http.StatusNotFound)
		case errors.Is(err, shard.ErrUnavailable) || errors.Is(err, orderno.ErrExhausted):
			log.Printf("%q", err)
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		default:
			log.Printf("%q", err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}
