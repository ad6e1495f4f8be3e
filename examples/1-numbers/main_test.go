package main

func Example() {
	main()
	// Output:
	// a number of 19 digits, from machine 3, with gene 5
	// user:   db1 (gene 5)
	// order:  db1 (gene 5)
	// refund: db1 (gene 5)
}
