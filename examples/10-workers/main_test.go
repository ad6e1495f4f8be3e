package main

func Example() {
	main()
	// Output: 300 orders closed, and 300 back in stock
}
